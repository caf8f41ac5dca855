"""From a site's files to its records."""
