"""A phone's and a wearable's raw logs."""
