"""What a training leaves on disk: checkpoints and the scores of each epoch. None of it needs TensorFlow."""
