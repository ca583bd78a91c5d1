"""What jobs of i6_core import from their `returnn_root`."""
