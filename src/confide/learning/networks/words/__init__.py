"""Networks on a text's words."""
