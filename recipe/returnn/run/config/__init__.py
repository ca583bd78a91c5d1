"""A config's keys: loading and checking them. None of it needs TensorFlow."""
