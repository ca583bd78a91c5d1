"""Writes the manual's page of refusals, by trying RETURNN's classes and options on the engine.

python -m tests.returnn_reference.refusals > docs/refusals.md
"""

from textwrap import fill

from recipe.returnn import Network, NetworkError, batch_dim
from tests.returnn_reference.layers import OPTIONS, RECORDED

EXTERN_DATA = {"data": {"dim": 4}, "classes": {"dim": 3, "sparse": True}}
# RETURNN passes these arguments itself, and the last three only concern TensorFlow's cells as objects.
INTERNAL = {
    *("network", "name", "output", "sources", "rec_previous_layer", "base_network"),
    *("num_units", "is_training", "batch_size", "dtype", "reuse", "state_is_tuple"),
}
# Classes that only serve RETURNN's own machinery, and that no net dict names.
NOT_FOR_USERS = {":i", "source", "recseqcellop", "layerrnn", "rnn"}


def layer(name, source="data", **options):
    return {"class": name, "from": source, **options}


def search(**options):
    step = {
        "scores": layer("softmax", "prev:output", target="classes"),
        "output": layer("choice", "scores", target="classes", beam_size=2, **options),
    }
    return {"output": layer("rec", [], unit=step, max_seq_len=3), "search": True}


# What is refused by its value: a description, and the layers and further arguments of a network that has it.
BY_VALUE = {
    "Reducing, merging, splitting or indexing along the batch dim": {"output": layer("reduce", mode="sum", axis="B")},
    "Counting along the batch dim": {"output": {"class": "range_over_dim", "dim": batch_dim}},
    "A unit's `activation` that is no plain function's name": {
        "output": layer("rec", unit="basicrnn", n_out=2, unit_opts={"activation": "softmax"})
    },
    "`eval` code whose `out_type` isn't batch-major": {
        "output": layer("eval", eval="tf.zeros_like(source(0))", out_type={"shape": (None, 4), "batch_dim_axis": 1})
    },
    "An input without the batch dim beside one that has it": {
        "output": layer("copy"),
        "extern_data": EXTERN_DATA | {"scale": {"dims": ()}},
    },
    "An input or an `out_type` of the dtype `string`": {
        "output": layer("copy"),
        "extern_data": {"data": {"shape": (), "dtype": "string"}},
    },
    "A `feature_dim_axis` that is dynamic, beside a static axis": {
        "output": layer("copy"),
        "extern_data": {"data": {"shape": (None, 4), "feature_dim_axis": 1}},
    },
    "`set_axes` that makes a dynamic axis the feature": {"output": layer("reinterpret_data", set_axes={"F": "T"})},
    "`swap_axes` of a dynamic and a static axis": {"output": layer("swap_axes", axis1="T", axis2="F")},
    '`initial_state: "keep_over_epoch"`': {
        "output": layer("rec", unit="lstm", n_out=2, initial_state="keep_over_epoch")
    },
    "A `loss` under a `cond` whose condition differs among the sequences, or under a `cond` or mask in a loop": {
        "length": layer("length"),
        "flag": layer("compare", "length", value=2),
        "output": layer("cond", [], condition="flag", true_layer=layer("copy", loss="as_is"), false_layer="data"),
    },
    "A `target` that is both an input's key and the name of a layer which isn't its copy": {
        "classes": layer("copy"),
        "output": layer("softmax", loss="ctc", target="classes"),
    },
    "`dropout` on a class that doesn't join its sources": {"output": layer("combine", kind="add", dropout=0.1)},
    "`param_dropout` or `param_variational_noise` on a loop or a subnetwork": {
        "output": layer("subnetwork", subnetwork={"output": layer("copy")}, param_dropout=0.1)
    },
    "`init_by_layer` that reads an input or a parameter": {
        "mean": layer("reduce", mode="mean", axis="T"),
        "output": {"class": "variable", "shape": [4], "init_by_layer": "mean"},
    },
    "`random_sample_scale` in a search": search(random_sample_scale=1.0),
}


def error_of(case):
    """The cause of the error that a network gives, or "" if it is accepted."""
    net = {name: options for name, options in case.items() if name not in ("extern_data", "search")}
    try:
        Network(net, case.get("extern_data", EXTERN_DATA), search=case.get("search", False))
    except NetworkError as error:
        return error.cause
    return ""


def _lacking(names, with_option):
    """Those of the options that the engine refuses by name."""
    names = [name for name in names if name not in INTERNAL and not name.startswith("_")]
    return [name for name in names if f"has no option {name!r}" in error_of({"output": with_option({name: [None]})})]


def _listed(names):
    return ", ".join(f"`{name}`" for name in names) or "none"


def _section(title, theirs, make, is_unknown, shared=()):
    """`make` gives a layer from a name and options. `shared` are the options that all of this kind have in RETURNN."""
    theirs = {name: options for name, options in theirs.items() if name not in NOT_FOR_USERS and name[0] != "_"}
    absent = [name for name in theirs if is_unknown(name, error_of({"output": make(name, {})}))]
    lacking = {
        name: _lacking([option for option in options if option not in shared], lambda given, n=name: make(n, given))
        for name, options in theirs.items()
        if name not in absent
    }
    rows = [f"| `{name}` | {_listed(options)} |" for name, options in lacking.items() if options]
    return [
        f"## {title}",
        f"Boulder has {len(lacking)} of RETURNN's {len(theirs)}. It lacks {_listed(absent)}.",
        "\n".join(["| Name | Options that it lacks |", "|---|---|", *rows]),
    ]


def page():
    theirs, version = RECORDED.answer(*OPTIONS), RECORDED.entries[OPTIONS[0]]["returnn"]
    common = [*theirs["every layer"], "mask"]  # RETURNN declares `mask` on all classes that join their sources.
    every_layer = _lacking(common, lambda given: layer("copy") | given)
    every_loss = _lacking(theirs["every loss"], lambda given: layer("copy", loss="as_is", loss_opts=given))
    errors = {what: error_of(case) for what, case in BY_VALUE.items()}
    parts = [
        "# What is refused",
        f"This page compares Boulder's net dicts with those of RETURNN {version}. All that it lists is refused "
        "when a network is checked, and so are the classes and options of RETURNN's forks. An option that takes one "
        "of some fixed values takes only those in the [reference](layer-reference.md). "
        "`python -m tests.returnn_reference.refusals` writes the page by trying each name on the engine.",
        "## Refused by value",
        "\n".join(["| What | The error says |", "|---|---|", *(f"| {what} | {errors[what]} |" for what in errors)]),
        "## Options that RETURNN has everywhere",
        f"Unless the reference lists them for a class, layers lack {_listed(every_layer)}.",
        f"Losses lack {_listed(every_loss)}.",
        *_section(
            "Layer classes",
            theirs["classes"],
            lambda name, given: {"class": name, **given},
            lambda name, error: f"no layer class {name!r}" in error,
            common,
        ),
        *_section(
            "Losses",
            theirs["losses"],
            lambda name, given: layer("copy", loss=name, loss_opts=given),
            lambda name, error: f"no loss {name!r}" in error,
            theirs["every loss"],
        ),
        *_section(
            "Recurrent units",
            theirs["units"],
            lambda name, given: layer("rec", unit=name, n_out=2, unit_opts=given),
            lambda name, error: "option 'unit' must be" in error,
        ),
    ]
    return "\n\n".join(part if part[0] == "|" else fill(part, 120, break_on_hyphens=False) for part in parts)


if __name__ == "__main__":
    print(page())
