"""Users' files as job inputs that count by their content."""
