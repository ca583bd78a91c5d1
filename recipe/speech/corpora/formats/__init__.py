"""A reader for each way to list a corpus. It adds the utterances of one file or folder to a `Listing`."""
