"""The old configs in RETURNN and here, on single sequences. `-s` shows the differences.

RETURNN trains, and we score its weights. Then we go on with its training, and both score and search our weights.
"""

import numpy as np
import pytest

from recipe.base.literals import read_literal
from recipe.compat.tf_checkpoints import convert_checkpoint
from recipe.returnn.checkpoints.history import read_history
from tests.legacy.corpus import write_data
from tests.legacy.engines import NAMES, RETURNN_PYTHON, boulder, priors_and_scores, returnn_engine, run, search

pytestmark = pytest.mark.skipif(not RETURNN_PYTHON, reason="RETURNN_PYTHON names no interpreter that has RETURNN")

ALONE = {"model": "model/epoch", "learning_rate_file": "rates", "max_seqs": 1}


@pytest.fixture(scope="module")
def returnn():
    with returnn_engine() as engine:
        yield engine


def assert_close(what, ours, theirs):
    print(f"\n{what}: {np.size(ours)} values differ by {np.abs(np.subtract(ours, theirs)).max():.1e}", end="")
    np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=2e-5)


def dev_scores(folder, epoch):
    return {key: value for key, value in read_history(folder / "rates")[epoch].scores.items() if key.startswith("dev")}


@pytest.mark.parametrize("name", NAMES)
def test_equal_weights_give_equal_results(tmp_path, name, returnn):
    folder = write_data(tmp_path)
    run(returnn, folder, name, num_epochs=3, **ALONE)
    compare_with_returnns_training(folder, name, returnn)


def compare_with_returnns_training(folder, name, returnn):
    run(boulder, folder, name, task="eval", load_epoch=3, eval_output_file="boulder.eval", **ALONE)
    ours, theirs = read_literal(folder / "boulder.eval"), dev_scores(folder, 3)
    assert ours.keys() == theirs.keys()
    assert_close(f"{name}, RETURNN's weights, dev scores", list(ours.values()), [theirs[key] for key in ours])

    run(boulder, folder, name, num_epochs=4, **ALONE)
    assert dev_scores(folder, 4) != theirs
    convert_checkpoint(folder / "model/epoch.004.h5", folder / "model/epoch.004")
    options = ALONE | {"load": "model/epoch.004", "load_epoch": 4}
    ours = [value for key, value in sorted(dev_scores(folder, 4).items()) if key.startswith("dev_score")]
    run(returnn, folder, name, task="eval", eval_output_file="returnn.eval", **options)
    theirs = [value for _, value in sorted(read_literal(folder / "returnn.eval")["dev"]["score"].items())]
    assert_close(f"{name}, our weights, dev scores", ours, theirs)

    if name == "hybrid":
        ours, theirs = (priors_and_scores(engine, folder, **options) for engine in (boulder, returnn))
        assert_close(f"{name}, log priors", ours[0], theirs[0])
        assert ours[1].keys() == theirs[1].keys()
        assert_close(f"{name}, frames", *(np.concatenate([x[tag] for tag in sorted(x)]) for _, x in (ours, theirs)))
    else:
        ours, theirs = (n_best(engine, folder, name, options) for engine in (boulder, returnn))
        assert list(ours) == list(theirs)
        assert_close(f"{name}, n-best scores", list(ours.values()), list(theirs.values()))


def n_best(engine, folder, name, options):
    """RETURNN joins labels of one letter without spaces."""
    found = search(engine, folder, name, search_output_layer="output", **options)
    return {(tag, text.replace(" ", "")): score for tag in sorted(found) for score, text in found[tag]}
