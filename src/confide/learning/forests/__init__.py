"""Growing trees from counts."""
