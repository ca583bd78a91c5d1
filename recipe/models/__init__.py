"""Ready networks, as plain net dicts."""
