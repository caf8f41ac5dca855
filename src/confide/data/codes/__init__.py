"""Very many candidate codes, such as diagnoses or drugs, as one feature."""
