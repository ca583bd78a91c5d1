"""Cases of the layer classes that read a loop's steps or its beam, in the form of `layer_cases.py`."""

from recipe.returnn import Dim
from tests.support.networks import layer, linear

_SO_FAR = Dim(None, name="so-far")
# RETURNN gives raw beams only from a loop that an `end` stops, and that `end` must have the beam.
_END = layer(
    "eval", [":i", "output"], eval="tf.logical_and(source(0) >= 3, source(1) >= 0)", out_type={"dtype": "bool"}
)

STEP_CASES = {
    "cum_concat": layer(
        "rec",
        "x",
        unit={
            "keys": layer("cum_concat", "data:source", out_spatial_dim=_SO_FAR),
            "products": layer("combine", ["keys", "data:source"], kind="mul"),
            "output": layer("reduce", "products", mode="logsumexp", axis=_SO_FAR),
        },
    ),
    "rec_last_output": {
        "loop": layer(
            "rec",
            "x",
            unit={
                "state": linear(["data:source", "prev:state"], 3, need_last=True),
                "output": layer("copy", "data:source"),
            },
        ),
        "y": layer("rec_last_output", rec_layer="loop", sub_layer_name="state"),
    },
}


def _search(layers=None, **choice):
    unit = {
        "embedding": linear("prev:output", 3),
        "scores": layer("softmax", ["embedding", "data:source"], n_out=4),
        "output": layer(
            "choice", "scores", target=None, beam_size=3, initial_output=0, length_normalization=False, **choice
        ),
    }
    return {"extra.search:decoder": layer("rec", "x", unit=unit | (layers or {}), max_seq_len=9)}


def _scores_of(search):
    totals = layer("choice_get_beam_scores", "extra.search:decoder")
    return search | {"totals": totals, "y": layer("split_batch_beam", "totals")}


def _traced(name, **layers):
    layers[name] |= {"is_output_layer": True}
    return _search(layers) | {"y": layer("copy", f"extra.search:decoder/{name}")}


# No loop can hold a search, so these are only compared with RETURNN. test_pruning.py runs their classes in batches.
BEAM_CASES = {
    "split_batch_beam": _scores_of(_search()),
    "choice, keep_beams": _scores_of(_search(keep_beams=True)),
    "choice_get_beam_scores in a loop": _traced("totals", totals=layer("choice_get_beam_scores", "output")),
    "choice_get_src_beams and decide_keep_beam": _traced(
        "raw", parents=layer("choice_get_src_beams", "output"), raw=layer("decide_keep_beam", "parents"), end=_END
    ),
}
