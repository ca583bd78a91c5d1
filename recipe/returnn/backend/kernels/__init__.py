"""Hand-written forward and backward passes, on plain tensors."""
