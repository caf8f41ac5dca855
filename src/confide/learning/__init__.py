"""Fitting a prediction model from totals, and testing it."""
