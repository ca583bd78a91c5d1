"""Job classes. Each is thin, and calls plain functions that are tested alone."""
