"""Every op on floats in the traced steps of the shipped models has a GPU kernel. That needs no GPU to check.

Nor does it to see that a search's steps handle no labels as int32, with which TensorFlow computes on the host.
"""

from functools import partial

import pytest
import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from recipe.models.blstm_attention import attention_network, attention_search_network
from recipe.models.conformer import ConformerAttention, ConformerCtc, ConformerTransducer
from recipe.models.convolutional import ConvCtc
from recipe.models.encoders import blstm_encoder
from recipe.models.language_models import LstmLm, TransformerLm
from recipe.models.lstm_lm import lstm_lm_layers
from recipe.models.networks import language_model_net, search_net, training_net
from recipe.returnn import nn
from recipe.returnn.backend import Model, devices
from recipe.returnn.backend.kernels.cudnn_lstm import cudnn_lstm
from recipe.returnn.backend.kernels.lstm import lstm
from recipe.returnn.backend.lowerings import sequences
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.train.optimization.optimizer import Optimizer
from recipe.returnn.run.train.optimization.steps import Steps

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels")

FEATURES, LABELS = nn.FeatureDim("features", 4), nn.FeatureDim("labels", 3)
MASKS = {"time_masks": 1}
ENCODER = {"num_layers": 1, "dim": 8, "num_heads": 2, "conv_layers": 1, "strides": [2], "spec_augment": MASKS}
RECOGNIZERS = {
    "conv": (partial(ConvCtc, num_layers=1, dim=8, spec_augment=MASKS), partial(LstmLm, dim=4)),
    "ctc": (partial(ConformerCtc, **ENCODER), partial(TransformerLm, num_layers=1, dim=8)),
    "attention": (partial(ConformerAttention, **ENCODER), partial(LstmLm, dim=4)),
    "transducer": (partial(ConformerTransducer, **ENCODER), None),
}
DATA = {"class": "HDFDataset", "files": ["unused.hdf"]}
TRAINING = {"train": DATA, "model": "unused", "num_epochs": 1, "learning_rate": 1.0, "optimizer": {"class": "adamw"}}
SEARCH = {"task": "search", "search_data": DATA, "search_output_file": "unused"}


def configs():
    for name, (model, lm) in RECOGNIZERS.items():
        yield name, TRAINING | training_net(model, FEATURES, LABELS).config
        yield f"{name}-search", SEARCH | search_net(model, FEATURES, LABELS, beam_size=2, lm=lm).config
    for name, lm in (("lstm-lm", LstmLm), ("transformer-lm", partial(TransformerLm, num_layers=1))):
        yield name, TRAINING | language_model_net(lm, LABELS).config
    data = {"extern_data": {"data": {"dim": 4}, "classes": {"dim": 3, "sparse": True}}, "behavior_version": 21}
    blstm = attention_network(blstm_encoder(num_layers=1, dim=4, spec_augment=MASKS), dim=4, internal_lm_scale=0.1)
    fusion = {"lm": lstm_lm_layers(num_layers=1, dim=4), "lm_scale": 0.3, "internal_lm_scale": 0.2}
    yield "blstm", TRAINING | data | {"network": blstm, "gradient_clip_global_norm": 1.0}
    yield "blstm-search", SEARCH | data | {"network": attention_search_network(blstm, beam_size=2, **fusion)}
    yield (
        "bfloat16",
        TRAINING | training_net(RECOGNIZERS["ctc"][0], FEATURES, LABELS).config | {"precision": "bfloat16"},
    )


def traced_step(values):
    config = check_config(values)
    model = Model(config.network, precision=config.options.precision)
    if config.network.searches:
        keys = config.network.required_inputs(["output"])
        return model._trace_forward(keys, ["output"], False, False).get_concrete_function().graph
    trainable = {name: variable for name, variable in model.variables.items() if variable.trainable}
    steps = Steps(model, Optimizer(trainable, config.options.update_rule, config.options))
    return steps._traced_train.get_concrete_function().graph


def float_ops_without_gpu_kernel(graph):
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    missing = set()
    for node in nodes:
        attributes = dict(node.attr)
        op = graph.op_def_for_type(node.op)
        attributes |= {attr.name: attr.default_value for attr in op.attr if attr.name not in attributes}
        types = {arg.type or attributes[arg.type_attr].type for arg in op.input_arg if arg.type or arg.type_attr}
        types |= {arg.type or attributes[arg.type_attr].type for arg in op.output_arg if arg.type or arg.type_attr}
        floats = [tf.as_dtype(number).name for number in types if tf.as_dtype(number).is_floating]
        if floats and not any(fits(kernel, attributes) for kernel in get_registered_kernels_for_op(node.op).kernel):
            missing.add((node.op, *sorted(tf.as_dtype(number).name for number in types)))
    return missing


def fits(kernel, attributes):
    def is_allowed(value, allowed):
        return value.s in allowed.s if allowed.s else set(value.list.type or [value.type]) <= set(allowed.type)

    return kernel.device_type in ("GPU", "DEFAULT") and all(
        is_allowed(attributes[c.name], c.allowed_values.list) for c in kernel.constraint
    )


@pytest.mark.slow
@pytest.mark.parametrize("values", [pytest.param(values, id=name) for name, values in configs()])
def test_every_float_op_has_a_gpu_kernel(values, monkeypatch):
    monkeypatch.setattr(devices, "on_gpu", lambda: True)
    monkeypatch.setattr(sequences, "best_lstm", lambda: lstm)
    graph = traced_step(values)
    assert float_ops_without_gpu_kernel(graph) == set()
    if values.get("task") == "search":
        assert int32_ops_in_search(graph) <= {"Cast", "TopKV2", "ArgMax"}  # device kernels, whose results are widened


def int32_ops_in_search(graph):
    """The ops that give or take int32 tensors with a batch axis, in the steps of the loop that has the beam."""
    bodies = [
        graph._get_function(op.get_attr("body").name).graph for op in graph.get_operations() if "While" in op.type
    ]
    (body,) = (body for body in bodies if any(op.type == "TopKV2" for op in body.get_operations()))
    return {
        op.type
        for op in body.get_operations()
        for x in (*op.inputs, *op.outputs)
        if x.dtype == tf.int32 and x.shape.rank and x.shape.rank > 1 and x.shape[0] is None
    }


def test_also_on_cudnn(monkeypatch):
    monkeypatch.setattr(sequences, "best_lstm", lambda: cudnn_lstm)
    graph = traced_step(dict(configs())["lstm-lm"])
    assert {"CudnnRNNV3", "CudnnRNNBackpropV3"} <= {op.type for op in graph.get_operations()}
    assert float_ops_without_gpu_kernel(graph) == set()


def test_an_op_without_one_is_found_inside_a_loop():
    def step(x):
        return tf.while_loop(lambda x: tf.size(x) > 0, lambda x: [tf.raw_ops.NthElement(input=x[:, None], n=0)], [x])

    graph = tf.function(step, autograph=False).get_concrete_function(tf.TensorSpec([None])).graph
    assert float_ops_without_gpu_kernel(graph) == {("NthElement", "float32", "int32")}
