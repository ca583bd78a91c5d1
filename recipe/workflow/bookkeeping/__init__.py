"""What Boulder writes into a work folder beyond Sisyphus's own files, under both managers."""
