"""Config files: loading, checking, hashing and writing them. None of it needs TensorFlow."""
