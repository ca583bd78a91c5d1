"""A second backend, which writes a network's forward pass as an ONNX model. It needs no TensorFlow.

It covers the primitives that encoders are made of. Loops, and so beam searches, are left to TensorFlow.
"""

from recipe.returnn.onnx.conversion import INPUTS, OUTPUTS, to_onnx

__all__ = ["INPUTS", "OUTPUTS", "to_onnx"]
