"""From the totals over the test patients to figures, each with a 95% interval for sampling and noise."""
