"""From transcripts to labels."""
