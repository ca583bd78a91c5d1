"""What an experiment imports: steps that take and give records."""
