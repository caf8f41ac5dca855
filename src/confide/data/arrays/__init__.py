"""What the readers of features with a `kind` share, and the kinds for typing and motion."""
