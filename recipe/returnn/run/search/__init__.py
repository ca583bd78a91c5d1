"""The task "search": decoding, and the journal that it resumes from."""
