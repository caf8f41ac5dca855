"""An attack on this installation, with synthetic canaries. It is no part of the trusted core: no site runs it."""
