"""Vertical studies: sites with different columns for the same people. docs/vertical.md has the guarantee."""
