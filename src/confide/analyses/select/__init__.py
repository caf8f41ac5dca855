"""task = "select": choosing a few features from very many candidate codes."""
