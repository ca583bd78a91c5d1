"""From the output of a network to words: the lexicon and n-gram search, and hotwords. It needs no TensorFlow."""
