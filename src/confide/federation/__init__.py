"""What every analysis needs to ask the sites for totals, and to read them."""
