"""Word n-grams and hotwords inside the engine's beam search, whose hypotheses are made of subword labels."""
