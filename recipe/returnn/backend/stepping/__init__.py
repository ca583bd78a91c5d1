"""How a loop node runs: plainly, with its gradients' products taken afterwards, or on a shrinking batch."""
