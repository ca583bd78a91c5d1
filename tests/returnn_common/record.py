"""Records the real library's parameter names and results for `cases.py`, each sequence alone, in `recorded.json`.

    PYTHONPATH=FOLDER_THAT_HOLDS_returnn_common python tests/returnn_common/record.py [CASE ...]

The interpreter needs TensorFlow, tf-keras, dm-tree, and a RETURNN that still runs the library. No version runs all
cases, so each answer names the version that gave it.
"""

import contextlib
import importlib.metadata
import inspect
import io
import json
import os
import sys
import traceback
from pathlib import Path

import cases

RECORDED = Path(__file__).with_name("recorded.json")


def answer(name):
    import tensorflow.compat.v1 as tf
    from returnn.config import Config
    from returnn.tf.network import TFNetwork
    from returnn_common import nn

    config = Config(cases.build(nn, name))
    with tf.Graph().as_default(), tf.Session() as session:
        network = TFNetwork(config=config, train_flag=False)
        network.construct_from_dict(without_initializers(config.typed_dict["network"]))
        session.run(tf.global_variables_initializer())
        # The others are the states of random generators.
        weights = {each.op.name: each for each in network.get_saveable_params_list() if each.dtype.is_floating}
        for key, weight in weights.items():
            weight.load(cases.parameter_value(key, weight.shape.as_list()), session)
        output = network.get_default_output_layer().output.copy_as_batch_major()
        output = output.copy_with_feature_last() if output.feature_dim_axis is not None else output
        results = [session.run(output.placeholder, feed(network, sequence))[0] for sequence in cases.sequences()]
    shapes = {key: weight.shape.as_list() for key, weight in sorted(weights.items())}
    values = [result.astype(float).round(5).tolist() for result in results]
    return {"returnn": importlib.metadata.version("returnn"), "parameters": shapes, "results": values}


def without_initializers(value):
    """The parameters get fixed values anyway, and older RETURNN's random layers fail on today's TensorFlow."""
    if type(value) is not dict:
        return value
    return {key: without_initializers(item) for key, item in value.items() if key != "init_by_layer"}


def feed(network, sequence):
    values = {network.extern_data.get_batch_info().dim: 1}
    for key, array in sequence.items():
        data = network.extern_data.data[key]
        values |= {data.placeholder: array[None], data.get_sequence_lengths(): [len(array)]}
    return values


def mend_for_todays_libraries():
    """TensorFlow has moved two functions, and dm-tree rebuilds a dict from a generator of pairs."""
    os.environ.update(TF_USE_LEGACY_KERAS="1", DISABLE_CUDA="1")
    import tensorflow.compat.v1 as tf
    from returnn_common import nn
    from tensorflow.python.ops import control_flow_ops

    control_flow_ops.cond, control_flow_ops.while_loop = tf.cond, tf.while_loop
    make_state = nn.LayerState.__init__

    def from_pairs(state, *content, **entries):
        make_state(state, *(dict(x) if inspect.isgenerator(x) else x for x in content), **entries)

    nn.LayerState.__init__ = from_pairs


def main():
    mend_for_todays_libraries()
    recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    sys.setrecursionlimit(10_000)
    failed = False
    for name in sys.argv[1:] or cases.CASES:
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # The library prints each layer.
                recorded[name] = answer(name)
        except Exception:
            print(name, traceback.format_exc(limit=-2)[-900:], flush=True)
            failed = True
    lines = (f"{json.dumps(name)}: {json.dumps(recorded[name])}" for name in cases.CASES if name in recorded)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
