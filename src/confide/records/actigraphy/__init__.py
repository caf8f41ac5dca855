"""Movement by the minute."""
