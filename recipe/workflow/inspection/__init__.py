"""Looking into a setup's configs and job folders, under either manager. No job is run or unpickled."""
