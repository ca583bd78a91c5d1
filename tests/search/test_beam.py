"""A translation model with its own beam search, from text files to text."""

import pickle

import pytest

from recipe.base.errors import BoulderError
from recipe.base.literals import read_literal
from tests.support.toy import run_config

PAIRS = {"eins": "one", "zwei eins": "two one", "zwei": "two"}
DECODER = {
    "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 20, "initial_output": 0},
    "end": {"class": "compare", "from": "output", "value": 0},
    "embedding": {"class": "linear", "from": "output", "n_out": 8, "activation": None},
    "hidden": {"class": "linear", "from": ["prev:embedding", "base:sum"], "n_out": 16, "activation": "tanh"},
    "prob": {"class": "softmax", "from": "hidden", "target": "classes", "loss": "ce"},
}
NETWORK = {
    "embedding": {"class": "linear", "from": "data", "n_out": 8, "activation": None},
    "sum": {"class": "reduce", "from": "embedding", "mode": "sum", "axis": "T"},
    "output": {"class": "rec", "from": [], "unit": DECODER, "target": "classes", "max_seq_len": 3},
    "decision": {"class": "decide", "from": "output", "loss": "edit_distance", "target": "classes"},
}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("translation")
    sides = {"source": (PAIRS, ["eins", "zwei"]), "target": (PAIRS.values(), ["</S>", "one", "two"])}
    for side, (lines, words) in sides.items():
        (folder / f"{side}.train").write_text("\n".join(lines))
        (folder / f"{side}.vocab.pkl").write_bytes(pickle.dumps({word: n for n, word in enumerate(words)}))
    settings = {
        "network": NETWORK,
        "extern_data": {"data": {"dim": 2, "sparse": True}, "classes": {"dim": 3, "sparse": True}},
        "train": {
            "class": "TranslationDataset",
            "path": str(folder),
            "file_postfix": "train",
            "target_postfix": " </S>",
        },
    }
    run_config(folder, **settings, num_epochs=40, save_interval=40)

    def search(**changes):
        output = {"search_output_file": str(folder / "out.gz"), "search_output_file_format": "py"}
        run_config(folder, **settings, **output, task="search", search_data="train", **changes)
        return read_literal(folder / "out.gz")

    return search


@pytest.mark.slow
def test_a_decision_gives_text(search, capsys):
    texts = search(search_output_layer="decision", beam_size=4)
    assert texts == {"line-0": "one", "line-1": "two one", "line-2": "two"}
    assert "Not used: beam_size" in capsys.readouterr().out
    with pytest.raises(BoulderError, match="has no beam"):
        search(search_output_layer="decision", n_best=2)


@pytest.mark.slow
def test_a_beam_gives_lists_without_its_unfilled_slots(search):
    lists = search()
    assert [n_best[0][1] for n_best in lists.values()] == list(PAIRS.values())
    for n_best in lists.values():
        # Two words make 1 + 2 + 4 + 8 sentences in three steps.
        assert len(n_best) == len({text for _, text in n_best}) == 15
        assert [score for score, _ in n_best] == sorted((score for score, _ in n_best), reverse=True)
    assert search(n_best=2) == {tag: n_best[:2] for tag, n_best in lists.items()}
