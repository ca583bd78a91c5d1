"""CTC decoding, and the tasks that write what a trained model computes."""
