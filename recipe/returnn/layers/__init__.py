"""The layer classes, recurrent units and losses that a net dict can name."""
