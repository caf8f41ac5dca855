"""task = "vertical" and "vertical_predict": sites that hold different columns for the same people."""
