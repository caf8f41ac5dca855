"""task = "regress": linear and logistic regression, with standard errors."""
