"""One training step: its learning rate, its gradients and the update of the weights."""
