"""What is particular to speech: audio, corpora, front ends, tokenizers, scoring, inference and the report."""
