"""task = "compare": several models under one budget, of which the best is tested."""
