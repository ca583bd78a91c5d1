"""A small attention model, and ways to read its hypotheses."""

from types import SimpleNamespace

import numpy as np

from recipe.returnn.backend import stepping
from tests.support.networks import layer, linear

STATES = {
    "lstm": layer("rec", ["prev:embedding", "prev:context"], n_out=4),
    "transformer": layer(
        "self_attention",
        ["prev:embedding", "prev:context"],
        num_heads=2,
        total_key_dim=4,
        n_out=4,
        attention_left_only=True,
    ),
    "opaque": layer("eval", "prev:embedding", eval="tf.pad(source(0), [[0, 0], [0, 1]]) + 1", out_type={"dim": 4}),
    "nested loop": layer(
        "subnetwork",
        "prev:embedding",
        subnetwork={
            "reader": layer(
                "rec", "base:base:encoder", unit={"output": linear(["data:source", "prev:output", "base:data"], 4)}
            ),
            "output": layer("reduce", "reader", mode="max", axis="T"),
        },
    ),
}


def attention_model(state="lstm", max_seq_len=3, **choice):
    unit = {
        "output": layer("choice", "probabilities", target="classes", **choice),
        "end": layer("compare", "output", value=0),
        "embedding": linear("output", 3),
        "state": STATES[state],
        "energy": layer("dot", ["base:encoder", "state"], red1="F", red2="F"),
        "weights": layer("softmax_over_spatial", "energy"),
        "context": layer("generic_attention", weights="weights", base="base:encoder"),
        "probabilities": layer("softmax", ["state", "context"], target="classes", is_output_layer=True),
    }
    return {
        "encoder": linear("data", 4),
        "output": layer("rec", [], unit=unit, target="classes", max_seq_len=max_seq_len),
        "decision": layer("decide", "output", is_output_layer=True),
    }


def search_as_on_gpu(monkeypatch):
    monkeypatch.setattr(stepping, "devices", SimpleNamespace(on_gpu=lambda: True))


def hypotheses(result, row):
    found = zip(result.values[row], result.lengths[row], result.scores[row], strict=True)
    return {tuple(labels[:length].tolist()): score for labels, length, score in found if score > -1e29}


def padded(sequences):
    return np.array([[*labels, *[0] * (8 - len(labels))] for labels in sequences]), np.array([*map(len, sequences)])
