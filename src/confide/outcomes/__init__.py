"""The types of outcome. `study/outcomes.py` has their interface and their table."""
