"""Daily sensing, in windows that end on a form's day."""
