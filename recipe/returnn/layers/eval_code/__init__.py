"""The code of `eval` layers: tracing it into primitives, and what it sees of its sources where that fails."""
