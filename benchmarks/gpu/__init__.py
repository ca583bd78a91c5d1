"""What a step asks of a GPU, and the compiled step without TensorFlow. docs/gpus.md has the method and the figures."""
