"""Pretrained weights, and the encodings that they give."""
