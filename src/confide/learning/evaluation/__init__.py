"""Asking the sites how well a finished model does."""
