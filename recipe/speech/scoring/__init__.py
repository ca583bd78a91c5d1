"""Error rates that equal sclite's, and tables of results."""
