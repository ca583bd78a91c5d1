"""What tasks ask for, and what this machine and Slurm offer them. Both managers use this."""
