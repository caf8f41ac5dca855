"""Drafting a study from a site's file. The draft will be shared, so it holds no one person's value."""
