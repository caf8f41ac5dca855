"""A prediction model's part of the report."""
