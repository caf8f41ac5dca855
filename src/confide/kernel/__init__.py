"""All that the guarantee rests on, between a site's records and the bytes that leave it."""
