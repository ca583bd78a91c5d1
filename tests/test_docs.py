import re
import subprocess
import sys
from functools import partial

import pytest

from docs import api
from recipe import asr
from recipe.models.networks import search_net, training_net
from recipe.returnn import nn
from recipe.returnn.layers.reference import reference
from recipe.workflow.embedded.toolkit import targets
from tests.support.jobs import enter_setup
from tests.support.manual import examples
from tests.support.setup_folder import ROOT
from tests.support.tones import write_corpus

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_layer_reference_is_what_the_code_declares():
    assert (ROOT / "docs/layer-reference.md").read_text() == reference() + "\n"


def test_the_api_reference_is_what_the_docstrings_say():
    assert (ROOT / "docs/api.md").read_text() == api.reference() + "\n"


@pytest.mark.parametrize("page", ["layers.md", "loops.md"])
def test_the_examples_run(page):
    (example,) = examples(page)
    exec(example, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text(errors="replace")
        headings = {
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-") for line in re.findall("^#.*", text, re.M)
        }
        assert not anchor or anchor in headings, f"{target}#{anchor}"


def test_your_own_model_trains_and_searches():
    own = {}
    exec(examples("models.md")[0], own)
    model, dims = partial(own["MyCtc"], dim=8), (nn.FeatureDim("features", 4), nn.FeatureDim("labels", 3))
    training, search = training_net(model, *dims).network(), search_net(model, *dims, beam_size=2).network()
    assert list(training.losses) == ["ctc"]
    assert search.param_shapes == training.param_shapes


@pytest.mark.slow
def test_the_examples_of_experiments_make_their_jobs(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    write_corpus(tmp_path / "tones")
    exec("\n".join(examples("experiments.md")), {"corpus": asr.get_corpus(tmp_path / "tones")})
    outputs = "mine/report.html mine/ctc+lm/model mine/longer/epochs.json sizes/results.json mine/lm/perplexity.dev"
    assert set(outputs.split()) <= targets.outputs.keys()


def test_the_examples_of_fine_tuning_and_scoring_make_their_jobs(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    write_corpus(tmp_path / "tones")
    (tmp_path / "test.ctm").touch()
    (tuning,), (scoring,) = (
        examples("fine-tuning.md"),
        [each for each in examples("scoring.md") if "score_output" in each],
    )
    code = tuning.replace("facebook/wav2vec2-base-960h", str(ROOT / "tests/pretrained/tiny/base")) + scoring
    exec(code, {"corpus": asr.get_corpus(tmp_path / "tones")})
    assert {"mine/report.html", "mine/tuned/model", "kaldi/test.alignments.txt"} <= targets.outputs.keys()


def test_a_layer_class_can_be_registered_as_the_first_release_showed():
    """In another process, since the class stays registered."""
    code = """
from recipe.returnn import Network
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.layers.axes import feature_of
from recipe.returnn.layers.layer import Layer
from recipe.returnn.layers.registry import layer_class

@layer_class("scale")
def scale(layer: Layer, *, factor: float, with_bias: bool = False) -> Tensor:
    x = F.mul(layer.input, factor)
    return F.add(x, layer.param("b", [feature_of(x.type)], 0.0)) if with_bias else x

layer = {"class": "scale", "from": "data", "factor": 2, "with_bias": True}
assert Network({"output": layer}, {"data": {"dim": 3}}).param_shapes == {"output/b": (3,)}
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    sources = [
        path.as_posix() for folder in ("recipe", "tests", "benchmarks") for path in (ROOT / folder).rglob("*.py")
    ]
    named = re.findall(r"`(?!config/|recipe/mine/|recipe/__init__)(\w+/[\w/]+\.py)`", page.read_text())
    assert [name for name in named if not any(source.endswith(f"/{name}") for source in sources)] == []
