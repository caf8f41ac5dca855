"""Tables as people keep them. Reading gives a `Table`; checking it against a study gives `Records`."""
