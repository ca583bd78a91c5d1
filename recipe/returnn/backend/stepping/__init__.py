"""How a `Loop` runs: as a plain while loop, with its weights' gradients deferred, or on a shrinking batch."""
