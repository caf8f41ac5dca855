"""Text: finding each row's, and turning it into numbers without a vocabulary from any site."""
