"""Identities, masks and CKKS: how a sum is opened while its terms stay closed."""
