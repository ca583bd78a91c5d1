"""Looking into a setup's job folders, of either manager. Nothing in them is run or unpickled."""
