"""task = "transfer": training that starts at another study's model."""
