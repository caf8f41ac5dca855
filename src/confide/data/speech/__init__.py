"""Sound: reading it, its spectra, and the frozen networks that encode it."""
