"""task = "describe": a baseline table."""
