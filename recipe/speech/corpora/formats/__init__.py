"""A reader for each corpus format. Each adds the utterances of one file or folder to a split of a `Listing`."""
