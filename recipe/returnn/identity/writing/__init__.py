"""Writing a snapshot down: as Python for a job's worker, and as JSON for an exported model."""
