"""Both tutorials, block by block and scaled down. The jobs run in this process, which saves starting TensorFlow."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import recipe
from recipe import asr
from recipe.commands import main
from recipe.workflow.embedded import job as embedded_job
from recipe.workflow.embedded.links import link_aliases
from tests.support.experiments import make_outputs
from tests.support.jobs import enter_setup
from tests.support.setup_folder import ROOT, SetupFolder
from tests.support.tones import write_corpus

pytestmark = pytest.mark.slow


class Reader:
    """Does what a page says, in a new setup folder."""

    def __init__(self, page, folder, monkeypatch):
        self._blocks = iter(re.findall(r"```(?:sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
        self._folder, self._monkeypatch = folder, monkeypatch
        monkeypatch.chdir(folder)
        monkeypatch.setattr(recipe, "__path__", [*recipe.__path__, str(folder / "recipe")])
        assert main(["init", "."]) == 0
        write_corpus(folder / "recordings", margin=800)

    def write(self, file, mode="w", *replacements):
        text = next(self._blocks)
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        with open(file, mode) as stream:
            stream.write(text)

    def run(self):
        """Gives what `boulder plan` and `diff` have printed."""
        printed = ""
        for command, *arguments in map(shlex.split, next(self._blocks).splitlines()):
            if command == "export":
                self._monkeypatch.setenv(*arguments[0].split("="))
            elif command == "sis":
                enter_setup(self._monkeypatch, self._folder)
                runpy.run_path(arguments[1])["py"]()
                make_outputs()
                link_aliases(embedded_job._jobs_by_id.values(), print)
            elif arguments[0] in ("plan", "diff"):
                printed += SetupFolder(self._folder).boulder(*arguments)
            else:
                assert (command, main(arguments)) == ("boulder", 0)
        return printed

    def is_at_the_end(self):
        return next(self._blocks, None) is None


def systems_in(report):
    return list(dict.fromkeys(row["system"] for row in json.loads(Path(f"output/{report}/results.json").read_text())))


def test_from_recordings_to_a_shipped_model(tmp_path, monkeypatch, capsys):
    reader = Reader("tutorial.md", tmp_path, monkeypatch)
    monkeypatch.setenv("ASR_PRETRAINED", str(ROOT / "tests/pretrained/tiny/base"))
    monkeypatch.setenv("ASR_MINUTES", "0.002")
    baseline = Path("config/asr.py")
    baseline.write_text(baseline.read_text().replace("epochs: int | None = None", "epochs: int | None = 1"))
    reader.run()
    assert systems_in("asr") == ["ConvCtc"]
    reader.run()
    assert systems_in("finetune") == ["stock", "finetuned", "finetuned+lm"]

    Path("sentences.txt").write_text("low middle high\nhigh low\nmiddle middle\n")
    reader.write("config/mine.py")
    planned = [line for line in reader.run().splitlines() if line.startswith(("runnable", "waiting"))]
    assert planned and not any("Returnn" in line for line in planned)
    assert systems_in("mine")[-1] == "more-text" and "Worst utterances" in Path("output/mine/report.html").read_text()

    Path("recordings/clips").mkdir()
    shutil.copy("recordings/test0.wav", "recordings/clips/001.wav")
    reader.run()
    assert Path("subtitles/clips/001.srt").exists()
    reader.write("program.py")
    capsys.readouterr()
    runpy.run_path("program.py")
    (scored,) = re.findall(
        r"id: test0.wav\nREF:.*\nHYP:(.*)", Path("output/mine/more-text/test.alignments.txt").read_text()
    )
    assert (
        asr.Normalizer().spelled(capsys.readouterr().out).split() == scored.replace("*", "").split()
        and reader.is_at_the_end()
    )


def test_from_an_idea_to_a_sweep(tmp_path, monkeypatch):
    reader = Reader("research.md", tmp_path, monkeypatch)
    monkeypatch.setenv("ASR_CORPUS", "recordings")
    reader.write("recipe/mine/model.py", "w", ("dim: int = 96", "dim: int = 8"), ("num_layers=3", "num_layers=0"))
    reader.write("config/modest.py", "w", ("epochs=4", "epochs=1"))
    try:
        reader.run()
        assert systems_in("modest") == ["penalty=0.0", "penalty=0.1"]
        reader.write("config/modest.py", "a", ("more_epochs=4", "more_epochs=1"))
        reader.run()
    finally:
        for name in ("recipe.mine", "recipe.mine.model"):
            sys.modules.pop(name, None)
    assert (
        len(list(tmp_path.glob("work/tasks/training/*"))) == 3
        and Path("output/modest/longer/model/model.json").exists()
    )
    printed = reader.run()
    assert re.search(r"\['loss_scale'\]: 0.0 -> 0.1", printed) and "runnable" not in printed and reader.is_at_the_end()
