"""Builds a small network in RETURNN, and computes its outputs, losses and gradients."""

import inspect

import returnn.tf.compat as tf_compat
import tensorflow as tf
from returnn.config import Config
from returnn.log import log
from returnn.tensor import Dim
from returnn.tf.layers import basic
from returnn.tf.layers.base import LayerBase, Loss
from returnn.tf.layers.basic import get_layer_class, get_layer_class_name_list
from returnn.tf.layers.rec import RecLayer
from returnn.tf.network import TFNetwork
from returnn.util.basic import BehaviorVersion

log.initialize(verbosity=[0])
tf_compat.v1.disable_eager_execution()
tf_compat.v1.disable_control_flow_v2()


def class_names():
    return get_layer_class_name_list()


def options():
    """The names of all layer classes, losses and units, each with those of its options."""

    def arguments(classes):
        inits = [vars(each)["__init__"] for each in classes if inspect.isfunction(vars(each).get("__init__"))]
        given = [p for init in inits for p in inspect.signature(init).parameters.values()]
        return sorted({p.name for p in given if p.kind != p.VAR_KEYWORD and p.kind != p.VAR_POSITIONAL} - {"self"})

    def own(subclass, base):
        return arguments(each for each in subclass.__mro__ if each not in base.__mro__)

    basic.get_loss_class("ce"), RecLayer.get_rnn_cell_class("lstm")  # These fill the tables.
    return {
        "every layer": arguments([LayerBase]),
        "every loss": arguments([Loss]),
        "classes": {name: own(get_layer_class(name), LayerBase) for name in class_names()},
        "losses": {name: own(each, Loss) for name, each in sorted(basic._LossClassDict.items())},
        "units": {name: arguments([each]) for name, each in sorted(RecLayer._rnn_cells_dict.items())},
    }


def with_dims(value, dims):
    if isinstance(value, dict) and "$dim" in value:
        if value["$dim"] not in dims:
            dims[value["$dim"]] = Dim(value["size"], name=value["$dim"])
        return dims[value["$dim"]]
    if isinstance(value, dict):
        return {key: with_dims(item, dims) for key, item in value.items()}
    return type(value)(with_dims(item, dims) for item in value) if isinstance(value, list | tuple) else value


def in_our_order(output):
    """Batch, time, other dynamic axes, other static axes, feature."""

    def rank(axis):
        if axis == output.batch_dim_axis:
            return 0
        if output.batch_shape[axis] is None:
            return 1 if axis == output.time_dim_axis else 2
        return 4 if axis == output.feature_dim_axis else 3

    return tf.transpose(output.placeholder, sorted(range(output.batch_ndim), key=rank))


def in_training(network, variables, y):
    objective = network.get_objective() + tf.reduce_sum(tf.sin(1.3 * tf.cast(y, tf.float32) + 0.2))
    trainable = {name: variable for name, variable in variables.items() if variable in network.get_trainable_params()}
    trainable = {name: x for name, x in trainable.items() if not hasattr(x, "returnn_custom_update")}
    gradients = tf.gradients(objective, list(trainable.values()), unconnected_gradients="zero")
    holders = network.losses_dict.items()
    return {
        "gradients": dict(zip(trainable, map(tf.convert_to_tensor, gradients), strict=True)),
        "losses": {name: x for name, holder in holders if (x := holder.get_loss_value()) is not None},
        "errors": {name: x for name, holder in holders if (x := holder.get_error_value()) is not None},
    }


def run(**case):
    with tf.Graph().as_default(), tf_compat.v1.Session() as session:
        return run_in_session(case, session)


def run_in_session(case, session):
    BehaviorVersion._reset()
    BehaviorVersion.set(case["version"])
    dims, train = {}, tf_compat.v1.placeholder(tf.bool, ())
    config = Config({"extern_data": with_dims(case["extern_data"], dims), "target": "classes"})
    network = TFNetwork(config=config, train_flag=train)
    network.construct_from_dict(with_dims(case["net"], dims))
    variables = {variable.name.removesuffix(":0"): variable for variable in network.get_params_list()}
    result = {
        "shapes": {name: tuple(variable.shape.as_list()) for name, variable in variables.items()},
        "sequences": [],
    }
    if result["shapes"] != {name: value.shape for name, value in case["params"].items()}:
        return result

    network.set_global_train_step(0, session)
    y = in_our_order(network.get_layer("y").output)
    training = in_training(network, variables, y) if case["trains"] else {}
    for sequence in case["sequences"]:
        feed, fetched = {}, {}
        for key, (values, lengths) in sequence.items():
            data = network.extern_data.data[key]
            feed |= {data.placeholder: values, data.get_sequence_lengths(): lengths}
        if not isinstance(batch_size := network.extern_data.get_batch_info().dim, int):
            feed[batch_size] = 1
        for flag, fetches in ((False, {"y": y}), (True, training)):
            for name, variable in variables.items():  # again each time, since running statistics move
                variable.load(case["params"][name], session)
            fetched |= session.run(fetches, feed | {train: flag})
        result["sequences"].append(fetched)
    return result
