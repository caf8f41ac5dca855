"""A folder for each task that a study can name."""
