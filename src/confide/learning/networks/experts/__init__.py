"""A multi-gate mixture of experts (Ma et al. 2018)."""
