"""Ready networks: `nn` modules, and a few plain net dicts."""
