"""Gradients clipped row by row, for any torch module."""
