"""Hidden Markov models of phonemes: their topology, the automata of transcripts, alignments and priors."""
