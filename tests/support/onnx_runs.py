"""A layer of a model, converted to ONNX and run there."""

import numpy as np
import onnx
import onnxruntime

from recipe.returnn.onnx import INPUTS, to_onnx
from tests.support.networks import assert_close


def assert_onnx_agrees(model, layer, batch):
    converted = to_onnx(model.network.tensor(layer), model.get_params(), lambda x: x)
    onnx.checker.check_model(converted, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(converted.SerializeToString(), options)
    features, lengths = batch["data"]
    longer = np.pad(features, [(0, 0), (0, 2), (0, 0)], constant_values=np.nan)
    values, frames = session.run(None, dict(zip(INPUTS, (longer, np.int64(lengths)), strict=True)))
    expected = model.forward(batch, [layer])[layer]
    assert frames.tolist() == expected.lengths.tolist()
    assert_close(values, expected.values)
    return converted
