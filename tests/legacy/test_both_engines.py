"""The old configs here and, as recorded, in RETURNN, on single sequences. `-s` shows the differences.

RETURNN trained each config, and scored and searched with the weights. We do the same with its checkpoint, go on with
its training, and export its weights to the very bytes that it loaded.
"""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from recipe.base.literals import read_literal
from recipe.compat.tf_checkpoints import convert_checkpoint
from recipe.returnn.checkpoints.checkpoint import read_checkpoint, write_checkpoint
from recipe.returnn.checkpoints.history import read_history
from recipe.returnn.checkpoints.parameter_names import with_present_names
from tests.legacy.corpus import write_data
from tests.legacy.engines import NAMES, SEARCH, read_priors_and_scores, run
from tests.returnn_reference.configs import ALONE, EPOCHS, RECORDED, training_question, uses_of

pytestmark = pytest.mark.slow


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


@pytest.fixture
def folders(tmp_path, name):
    """Ours, with the data and RETURNN's training, and one with all that RETURNN wrote."""
    ours, theirs = write_data(tmp_path / "data"), tmp_path / "returnn"
    (theirs / "model").mkdir(parents=True)
    for file, content in RECORDED.answer(name, training_question(name, ours)).items():
        (theirs / file).write_bytes(bytes.fromhex(content))
    shutil.copytree(theirs / "model", ours / "model")
    shutil.copy(theirs / "rates", ours)
    return ours, theirs


def assert_close(what, ours, theirs):
    print(f"\n{what}: {np.size(ours)} values differ by {np.abs(np.subtract(ours, theirs)).max():.1e}", end="")
    np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=2e-5)


def dev_scores(folder, epoch):
    return {key: value for key, value in read_history(folder / "rates")[epoch].scores.items() if key.startswith("dev")}


def n_best(folder):
    """RETURNN joins labels of one letter without spaces."""
    found = read_literal(folder / SEARCH["search_output_file"])
    return {(tag, text.replace(" ", "")): score for tag in sorted(found) for score, text in found[tag]}


def test_equal_weights_give_equal_results(folders, name):
    folder, returnns = folders
    run(folder, name, task="eval", load_epoch=EPOCHS, eval_output_file="scores", **ALONE)
    ours, theirs = read_literal(folder / "scores"), dev_scores(returnns, EPOCHS)
    assert ours.keys() == theirs.keys()
    assert min(value for key, value in theirs.items() if key.startswith("dev_score")) > 0.01
    assert_close(f"{name}, dev scores", list(ours.values()), [theirs[key] for key in ours])

    for overrides in uses_of(name):
        run(folder, name, **overrides)
    if name == "hybrid":
        ours, theirs = map(read_priors_and_scores, folders)
        assert_close(f"{name}, log priors", ours[0], theirs[0])
        assert ours[1].keys() == theirs[1].keys()
        assert_close(f"{name}, frames", *(np.concatenate([x[tag] for tag in sorted(x)]) for _, x in (ours, theirs)))
    else:
        ours, theirs = map(n_best, folders)
        assert ours and list(ours) == list(theirs)
        assert_close(f"{name}, n-best scores", list(ours.values()), list(theirs.values()))


def test_returnns_training_goes_on_and_is_exported_as_returnn_writes_it(folders, name):
    folder, returnns = folders
    run(folder, name, num_epochs=EPOCHS + 1, **ALONE)
    before, after = dev_scores(returnns, EPOCHS), dev_scores(folder, EPOCHS + 1)
    assert after.keys() == before.keys() and after != before

    (index,) = returnns.glob("model/*.index")
    ours, theirs = read_checkpoint(folder / f"model/epoch.{EPOCHS + 1:03}.h5"), read_checkpoint(index)
    assert ours.step > theirs.step
    # Our checkpoint with RETURNN's values, since no training gives the same bits on every CPU.
    values = with_present_names(theirs.params, {key: value.shape for key, value in ours.params.items()})
    params = {key: values[key] for key in ours.params}
    assert all(params[key].shape == value.shape for key, value in ours.params.items())
    write_checkpoint(folder / "ours.h5", replace(ours, params=params, step=theirs.step))
    convert_checkpoint(folder / "ours.h5", folder / "exported")
    for suffix in (".index", ".data-00000-of-00001", ".meta"):
        assert (folder / f"exported{suffix}").read_bytes() == index.with_suffix(suffix).read_bytes()
