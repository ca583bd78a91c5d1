"""The task "train": the epoch loop, optimisers, schedules and replicas."""
