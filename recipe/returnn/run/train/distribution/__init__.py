"""Data-parallel training: worker processes, the replicas of the model in them, and their shared step."""
