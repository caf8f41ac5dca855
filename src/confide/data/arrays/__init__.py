"""What the readers of features with a `kind` share, and the readers of codes, typing and motion."""
