"""The typed graph: primitives over named dims, the parameter table, and the passes over loops."""
