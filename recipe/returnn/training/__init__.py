"""Optimisers, schedules, checkpoints and the epoch loop. Import the module you need: some load TensorFlow."""
