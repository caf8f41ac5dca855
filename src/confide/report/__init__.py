"""The report: its words, its charts and its page."""
