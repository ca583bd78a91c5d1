"""The old configs in RETURNN and here, with the weights that either has trained. `-s` shows the differences."""

import numpy as np
import pytest

from recipe.returnn.data.literals import read_literal
from recipe.returnn.training.checkpoint import existing_checkpoints
from recipe.returnn.training.conversion import convert_checkpoint
from recipe.returnn.training.history import read_history
from tests.legacy.corpus import write_data
from tests.legacy.engines import NAMES, RETURNN_PYTHON, boulder, priors_and_scores, returnn, run, search

pytestmark = pytest.mark.skipif(not RETURNN_PYTHON, reason="RETURNN_PYTHON names no interpreter that has RETURNN")

EPOCHS = 5


def assert_close(what, ours, theirs):
    print(f"\n{what}: differ by {np.abs(np.subtract(ours, theirs)).max():.1e}", end="")
    np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("trainer", [returnn, boulder])
@pytest.mark.parametrize("name", NAMES)
def test_equal_weights_give_equal_results(tmp_path, name, trainer):
    folder = write_data(tmp_path)
    run(trainer, folder, name, model="model/epoch", num_epochs=EPOCHS, learning_rate_file="rates")
    if trainer is boulder:
        convert_checkpoint(existing_checkpoints(folder / "model/epoch")[EPOCHS], folder / f"model/epoch.{EPOCHS:03d}")
    alone = {"model": "model/epoch", "load_epoch": EPOCHS, "max_seqs": 1}
    title = f"{name}, trained by {trainer.__name__}"

    scores = []
    for engine in (boulder, returnn):
        run(engine, folder, name, task="eval", eval_output_file=f"{engine.__name__}.eval", **alone)
        scores.append(read_literal(folder / f"{engine.__name__}.eval"))
    print(scores, read_history(folder / "rates")[EPOCHS])

    if name == "hybrid":
        (our_priors, ours), (their_priors, theirs) = (priors_and_scores(e, folder, **alone) for e in (boulder, returnn))
        assert_close(f"{title}, log priors", our_priors, their_priors)
        assert ours.keys() == theirs.keys()
        assert_close(f"{title}, frames", *(np.concatenate([each[tag] for tag in ours]) for each in (ours, theirs)))
        return
    ours, theirs = (
        search(engine, folder, name, search_output_layer="output", **alone) for engine in (boulder, returnn)
    )
    assert ours.keys() == theirs.keys()
    ours, theirs = ([hypothesis for tag in sorted(each) for hypothesis in each[tag]] for each in (ours, theirs))
    assert [text.replace(" ", "") for _, text in ours] == [text.replace(" ", "") for _, text in theirs]
    assert_close(f"{title}, n-best scores", *([score for score, _ in each] for each in (ours, theirs)))
