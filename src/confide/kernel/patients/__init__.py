"""A site's records, and who in them is one patient."""
