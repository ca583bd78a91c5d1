"""Speech synthesis around the network: its inputs, pitch, and the vocoder."""
