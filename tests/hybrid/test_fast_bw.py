"""`fast_bw` with `sprint_opts`, from RASR's files."""

from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import BoulderError, ConfigError
from recipe.compat.rasr.automata import SprintAutomata
from recipe.compat.rasr.settings import Settings, command_line
from recipe.returnn import Network, NetworkError
from recipe.returnn.backend import Model
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.loader import Loader
from recipe.tasks.config import ReturnnConfig
from tests.support.alignments import automaton_paths
from tests.support.networks import EXTERN_DATA, assert_close, layer

pytestmark = pytest.mark.usefixtures("in_tmp_path")

LEXICON = """<?xml version="1.0"?>
<lexicon>
  <phoneme-inventory>
    <phoneme><symbol>b</symbol></phoneme>
    <phoneme><symbol>si</symbol><variation>none</variation></phoneme>
    <phoneme><symbol>a</symbol></phoneme>
  </phoneme-inventory>
  <lemma special="silence"><orth>[SILENCE]</orth><orth/><phon>si</phon><synt/><eval/></lemma>
  <lemma special="unknown"><orth>[UNKNOWN]</orth><phon>b</phon></lemma>
  <lemma><orth>A</orth><phon>a</phon></lemma>
  <lemma><orth>AB</orth><phon weight="0.75">a b</phon><phon weight="0.25">b</phon></lemma>
</lexicon>
"""
# As i6_core writes it.
CONFIG = """
[*]
action = python-control
python-control-loop-type = python-control-loop
extract-features = no
allow-for-silence-repetitions = no
fix-allophone-context-at-word-boundaries = yes
transducer-builder-filter-out-invalid-allophones = yes
log.channel = stderr
[*.corpus]
file = corpus.xml
remove-corpus-name-prefix = loss/
[*.model-combination.lexicon]
file = lexicon.xml
[*.model-combination.acoustic-model]
state-tying.type = monophone
allophones.add-all = no
hmm.states-per-phone = 2
hmm.state-repetitions = 1
hmm.across-word-model = yes
hmm.early-recombination = no
[*.model-combination.acoustic-model.tdp]
scale = 1.0
*.loop = 3.0
*.forward = 1.0
*.skip = infinity
*.exit = 0.5
entry-m1.loop = infinity
silence.loop = 0.25
silence.forward = 2.0
silence.skip = infinity
silence.exit = 4.0
"""
TEXTS = {"a": "A", "ab": "[SILENCE] AB", "both": "AB A", "new": "NEW"}
SPRINT_OPTS = {"sprintExecPath": "absent", "sprintConfigStr": "--config=loss.config --*.TASK=1", "numInstances": 2}


@pytest.fixture(autouse=True)
def files(in_tmp_path):
    segments = "".join(f'<segment name="{name}"><orth>{text}</orth></segment>' for name, text in TEXTS.items())
    Path("corpus.xml").write_text(f'<corpus name="loss"><recording name="r">{segments}</recording></corpus>')
    Path("lexicon.xml").write_text(LEXICON)
    Path("loss.config").write_text(CONFIG)
    with HDFWriter("data.hdf", 3) as writer:
        for frames, name in enumerate(TEXTS, 3):
            writer.add(f"r/{name}", np.random.default_rng(frames).normal(size=(frames, 3)))


def scores_by_labels(name, frames, arguments=""):
    arcs = SprintAutomata(Settings(command_line(f"--config=loss.config {arguments}"))).arcs(f"r/{name}")
    return {"".join(f"{x:.0f}" for x in arcs[path, 2]): arcs[path, 3].sum() for path in automaton_paths(arcs, frames)}


def test_labels_follow_the_inventory_and_scores_the_penalties():
    # The labels are b: 0 and 1, silence: 2, a: 3 and 4. The word costs two steps forward and its exit.
    assert scores_by_labels("a", 3) == {"334": -5.5, "344": -5.5, "234": -7.5, "342": -7.5}
    assert scores_by_labels("a", 3, "--*.applicator-type=corrected")["234"] == -8.5
    assert scores_by_labels("a", 4, "--*.model-combination.acoustic-model.tdp.scale=2")["2234"] == -15.5
    assert scores_by_labels("ab", 2) == pytest.approx({"01": np.log(0.25) - 2.5})
    assert scores_by_labels("new", 2) == {"01": -2.5}
    repeating = scores_by_labels("a", 4, "--*.allow-for-silence-repetitions=yes")
    assert repeating["2234"] == pytest.approx(np.logaddexp(-0.25, -5) - 7.5)


def test_a_skip_passes_over_any_state_but_a_word_s_last():
    Path("loss.config").write_text(CONFIG.replace("*.skip = infinity", "*.skip = 6"))
    assert scores_by_labels("a", 1) == {"4": -6.5}
    assert scores_by_labels("ab", 2).keys() == {"01", "11", "21", "12", "41"}


def config(network, **keys):
    train = {"class": "HDFDataset", "files": ["data.hdf"], "seq_ordering": "reverse"}
    inputs = {"data": {"dim": 3}}
    return {
        "network": network,
        "extern_data": inputs,
        "train": train,
        "num_epochs": 1,
        "batch_size": 24,
        "model": "m",
        "learning_rate": 1,
    } | keys


def as_a_loss(sprint_opts=SPRINT_OPTS):
    options = {"sprint_opts": sprint_opts, "tdp_scale": 0.5}
    return {"output": layer("softmax", "data", n_out=5, loss="fast_bw", loss_opts=options)}


def as_a_layer():
    via = {"align_layer": "soft", "loss_wrt_to_act_in": "softmax"}
    return {
        "output": layer("softmax", "data", n_out=5),
        "soft": layer(
            "fast_bw", "output", align_target="sprint", sprint_opts=SPRINT_OPTS, tdp_scale=0.5, input_type="prob"
        ),
        "loss": layer("copy", "output", loss="via_layer", loss_opts=via),
    }


@pytest.mark.parametrize("network", [as_a_loss(), as_a_layer()], ids=["loss", "layer"])
def test_loss_and_gradient_are_those_of_all_paths(network):
    ReturnnConfig(config(network)).check()
    checked = check_config(config(network))
    model = Model(checked.network)
    with Loader(checked, "train", checked.network.required_inputs()) as loader:
        (indices,) = loader.epoch_plan(1)  # The arcs don't count towards the batch's size.
        batch = loader.collate(indices)
    losses, gradients = model.losses_and_gradients(batch)
    posteriors, loss, gradient = model.forward(batch, ["output"])["output"].values, 0, 0
    for row, name in enumerate(reversed(TEXTS)):
        frames = batch["data"][1][row]
        paths = scores_by_labels(name, frames)
        labels = np.eye(5)[[list(map(int, path)) for path in paths]]
        weights = (labels * posteriors[row, :frames]).sum(2).prod(1) * np.exp(0.5 * np.array([*paths.values()]))
        loss -= np.log(weights.sum())
        gradient += (posteriors[row, :frames] - np.average(labels, 0, weights)).sum(0)
    assert_close(*losses.values(), loss)
    assert_close(gradients["output/b"], gradient)


def test_a_later_stage_may_bring_the_loss():
    first = {"output": layer("softmax", "data", n_out=5, loss="as_is")}
    staged = check_config(config(None, get_network=lambda epoch: first if epoch == 1 else as_a_loss(), num_epochs=2))
    with staged.at(1).datasets["train"].open() as before, staged.at(2).datasets["train"].open() as after:
        assert after.streams.keys() - before.streams.keys() == {"sprint_automata"}


def test_all_that_needs_rasr_is_named_in_one_error():
    Path("loss.config").write_text(
        CONFIG.replace("= monophone", "= cart") + "[*]\nalignment-fsa-exporter.blank-label-index = 0"
    )
    arguments = "--*.add-blank-transition=yes --*.topology=ctc --*.tdp.tying-type=cart --*.no-such-thing=1"
    with pytest.raises(BoulderError) as raised:
        scores_by_labels("a", 3, arguments)
    assert [line.rpartition(".")[2] for line in str(raised.value).splitlines()[1:]] == [
        *("type = cart", "tying-type = cart", "add-blank-transition = yes", "topology = ctc"),
        *("no-such-thing", "blank-label-index"),
    ]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("loss.config", "file = lexicon.xml", "", "name no Bliss lexicon"),
        ("loss.config", "*.loop = 3.0", "*.loop = high", "state-0.loop must be a number, not 'high'"),
        ("loss.config", "*.loop = 3.0", "*.loop = infinity", "tdp.state-0.loop = infinity"),
        ("loss.config", "prefix = loss/", "prefix =", "corpus.xml has no segment 'r/new', only loss/r/a"),
        ("lexicon.xml", "<phon>b</phon></lemma>", "</lemma>", "lexicon.xml lacks NEW of the segment 'r/new'"),
        ("lexicon.xml", 'special="silence"', "", "needs a phoneme inventory, and a lemma with special"),
        ("lexicon.xml", LEXICON, "A a\n", "must be Bliss XML"),
    ],
)
def test_bad_files(file, old, new, message):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    with pytest.raises(BoulderError, match=message):
        scores_by_labels("new", 3)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (config(as_a_loss(), chunking="50:25"), "can't have chunking"),
        (config(as_a_loss(SPRINT_OPTS | {"numInstance": 1})), "Did you mean 'numInstances'"),
        (config(as_a_layer() | {"other": as_a_loss({"sprintConfigStr": ""})["output"]}), "the same sprintConfigStr"),
    ],
)
def test_bad_configs(values, message):
    with pytest.raises(ConfigError, match=message):
        check_config(values)


def test_a_network_alone_has_no_automata():
    with pytest.raises(NetworkError, match="work only in a config"):
        Network(as_a_loss(), EXTERN_DATA)
