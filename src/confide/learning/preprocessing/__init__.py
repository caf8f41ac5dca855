"""Scaling, whitening and balancing, fitted from totals."""
