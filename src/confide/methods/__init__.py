"""What the lead asks, and in which order. A method knows nothing of keys or networks."""
