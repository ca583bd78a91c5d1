"""The task "train": the loop over epochs, its state, and what it saves."""
