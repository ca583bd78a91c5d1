"""One recogniser with a fused language model: its report in a browser, and its export at work."""

import json
import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pytest
import soundfile
import soxr
from selenium.webdriver.support.wait import WebDriverWait

from recipe import asr, commands
from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, report
from recipe.asr.released.systems import recognize_with, train_language_model, train_model
from recipe.models.language_models import LstmLm
from recipe.models.recognizer import CtcRecognizer
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.audio.reading import read_blocks
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.inference import Transcriber
from recipe.speech.scoring.hypotheses import read_hypotheses
from recipe.workflow.embedded import toolkit
from tests.report.browser import chromium
from tests.support.experiments import make, make_outputs, skip_training
from tests.support.jobs import enter_setup
from tests.support.manual import examples
from tests.support.tones import write_corpus

pytestmark = pytest.mark.slow

WORD, SPEAKER, SYSTEM = "<img/src=x/onerror=alert(1)>", "</td><script>alert(2)</script>", '"><img src=y>{{7*7}}&amp;'
NAME = "deep/<b>#1?"
WORD_SECONDS, SOUND_SECONDS = 0.25, 0.2  # of the tones


class FrameByFrame(CtcRecognizer):
    """It sees one frame at a time, so it can only name a tone while that sounds."""

    def __init__(self, features, labels):
        super().__init__(lambda x, in_spatial_dim: (x, in_spatial_dim), features, labels)


def fitted_weights(vocabulary):
    """For `FrameByFrame`, by ridge regression on frames whose tone is known. So little training would need luck."""
    options, inputs, targets = LogMel(normalization="none"), [], []
    for file, text in (line.split("\t") for line in Path("tones/train.tsv").read_text().splitlines()[1:]):
        frames, labels = (
            options.extract(np.concatenate(list(read_blocks(f"tones/{file}", 16000)))),
            vocabulary.encode(text),
        )
        inputs += [[*frame, 1] for frame in frames]
        targets += [labels[index // 25] if index % 25 < 18 else vocabulary.size for index in range(len(frames))]
    x, wanted = np.array(inputs), 10 * np.eye(vocabulary.size + 1)[targets]
    solution = np.linalg.solve(x.T @ x + np.diag([1000] * options.num_mel_bins + [0]), x.T @ wanted)
    return solution[:-1], solution[-1]


def write_corpus_with_markup(folder):
    """Each transcript of the test split gets a word that nobody said. Gives what was said."""
    write_corpus(folder)
    said = dict(line.split("\t") for line in (folder / "test.tsv").read_text().splitlines()[1:])
    rows = (f"{file}\t{text} {WORD}\t{SPEAKER}\n" for file, text in said.items())
    (folder / "test.tsv").write_text("audio\ttext\tspeaker\n" + "".join(rows))
    return said


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    setup = tmp_path_factory.mktemp("report") / "my #1 setup"
    said = write_corpus_with_markup(setup / "tones")
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter_setup(monkeypatch, setup)
        monkeypatch.chdir(setup)
        corpus = get_corpus(setup / "tones")
        data = prepare_data(corpus, vocab_size=60, speeds=[1.0], normalization="none")
        make(data.labels["train"])
        pieces = data.extern_data["classes"]["vocab"]["model_file"].get_path()
        weights = fitted_weights(load_vocabulary({"class": "SentencePieces", "model_file": pieces}))
        settings = {"learning_rate": 0.1}
        checkpoint = skip_training(train_model("asr", FrameByFrame, data, settings, num_epochs=1), *weights)
        lm = train_language_model("lm", partial(LstmLm, dim=4), data, settings, num_epochs=1)
        skip_training(lm.checkpoint)
        search = partial(recognize_with, model=FrameByFrame, checkpoint=checkpoint, data=data, beam_size=3)
        # The bonus makes it hear far too many words, which shows whether the export has the scales.
        wordy = search("wordy", lm=lm, scales={"lm_scale": 0.1, "label_bonus": [30.0]}, splits=["test"])
        scores = {SYSTEM: search("asr"), "wordy": wordy}
        report(NAME, corpus, scores)
        make_outputs("asr/model", "wordy/model", f"{NAME}/report.html")
        shutil.copy(setup / "tones/test0.wav", "a.wav")
        samples, rate = soundfile.read(setup / "tones/test1.wav")
        soundfile.write("b.flac", np.stack([soxr.resample(samples, rate, 44100)] * 2, axis=1), 44100)
        found = {system: splits["test"].creator.search_file for system, splits in scores.items()}
        model = toolkit.targets.outputs["asr/model"]
        yield SimpleNamespace(setup=setup, said=said, corpus=corpus, checkpoint=checkpoint, found=found, model=model)


def command(capsys, line, status=0):
    capsys.readouterr()
    assert commands.main(shlex.split(line)[1:]) == status
    return capsys.readouterr()


def test_a_moved_export_gives_what_the_search_gave(run, tmp_path):
    found = read_hypotheses(run.found["wordy"].get_path())
    assert all(len(found[file]) > len(text) for file, text in run.said.items())
    shutil.copytree(run.setup / "output/wordy/model", tmp_path / "model")
    work = (run.setup / "work").rename(run.setup / "away")
    try:
        transcriber = Transcriber(tmp_path / "model")
        assert {file: transcriber.transcribe(f"tones/{file}").text for file in found} == found
    finally:
        work.rename(run.setup / "work")


def test_the_commands_of_the_manual(run, capsys):
    a, b = run.said["test0.wav"], run.said["test1.wav"]
    (lines,) = examples("transcribing.md", "sh")
    text, as_json, ctm = (command(capsys, line).out for line in lines.splitlines())
    assert text == f"a.wav\t{a}\nb.flac\t{b}\n"
    result = json.loads(as_json)
    assert (result["audio"], result["text"], result["duration"]) == ("a.wav", a, 0.5)
    assert [word["word"] for word in result["words"]] == a.split()
    expected = [(name, "1", word, i) for name, said in (("a", a), ("b", b)) for i, word in enumerate(said.split())]
    for line, (*fields, index) in zip(ctm.splitlines(), expected, strict=True):
        name, channel, start, length, word, confidence = line.split()
        assert [name, channel, word] == fields and 0.3 < float(confidence) <= 1
        assert (float(start), float(length)) == pytest.approx((index * WORD_SECONDS, SOUND_SECONDS), abs=0.021)


def test_the_python_examples_of_the_manual(run, capsys):
    call, jobs = examples("transcribing.md", "python")
    capsys.readouterr()
    exec(call, {})
    assert capsys.readouterr().out == run.said["test0.wav"] + "\n"

    data = asr.prepare(run.corpus, frontend=asr.LogMel(), tokenizer=asr.Bpe(60))
    names = {"system": asr.train("new", FrameByFrame, data, asr.Training(epochs=1)), "data": data, "corpus": run.corpus}
    (beams,) = examples("report.md", "python")
    exec(beams, names)
    assert "beams/report.html" in toolkit.targets.outputs
    # That system is not trained, so the fitted model and its search stand in for its results.
    fitted = {"model": run.model, "hypotheses": {"test": run.found[SYSTEM]}}
    exec(jobs, names := names | {"recognition": replace(names["recognitions"][0], **fitted)})
    make(names["ctm"])
    lines = [line.split() for line in Path(names["ctm"]).read_text().splitlines() if not line.startswith(";;")]
    assert [line[4] for line in lines] == " ".join(run.said.values()).split()
    assert [float(line[3]) for line in lines] == pytest.approx([SOUND_SECONDS] * 10, abs=0.021)


def test_bad_files_are_named_and_the_others_transcribed(run, capsys):
    Path("junk.wav").write_text("no audio")
    soundfile.write("empty.wav", np.zeros(0), 16000)
    soundfile.write("loud.wav", np.tile([1e30, -1e30], 800), 16000, "FLOAT")
    bad = ["junk.wav", "absent.wav", "empty.wav", "loud.wav"]
    printed = command(capsys, f"boulder transcribe output/asr/model {' '.join(bad)} a.wav --word-times", status=1)
    *errors, summary = printed.err.splitlines()
    assert [file in error for file, error in zip(bad, errors, strict=True)] == [True] * 4
    assert summary == "Error: 4 of 5 files could not be transcribed"
    assert [line.split("\t")[::3] for line in printed.out.splitlines()] == [
        ["a.wav", word] for word in run.said["test0.wav"].split()
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("output/asr a.wav", "output/asr: has no model.json"),
        ("output/asr/model a.wav --max-seconds 0", "max_seconds must be a number from 1"),
        ("output/asr/model a.wav tones/a.flac --format ctm", "would call both a.wav and tones/a.flac 'a'"),
    ],
)
def test_errors_in_the_command(run, capsys, arguments, message):
    assert message in command(capsys, f"boulder transcribe {arguments}", status=1).err


def test_a_file_without_speech_gives_no_text_and_is_named(run, capsys):
    soundfile.write("buzz.wav", np.resize(soundfile.read("a.wav")[0][:1920], 8000), 16000)  # one tone without a pause
    printed = command(capsys, "boulder transcribe output/asr/model buzz.wav a.wav --format json")
    buzz, speech = map(json.loads, printed.out.splitlines())
    assert (buzz["text"], buzz["skipped"], speech["skipped"]) == ("", [{"start": 0, "end": 0.5}], [])
    assert printed.err.startswith("buzz.wav: found no speech, and skipped 0.00 to 0.50 s.")
    assert "a.wav" not in printed.err
    printed = command(capsys, "boulder transcribe output/asr/model buzz.wav --no-detect-speech")
    assert printed.out.strip() and not printed.err


def test_a_long_recording_is_cut_between_words_and_keeps_its_times(run):
    parts = [soundfile.read(f"tones/{file}")[0] for file in run.said] * 5
    hiss = np.random.default_rng(0).uniform(0, 400 / 32768, 16000 * 3)
    soundfile.write("long.wav", np.concatenate([*parts, hiss]), 16000)
    transcript = Transcriber("output/asr/model", max_seconds=1).transcribe("long.wav", word_times=True)
    assert transcript.text == " ".join([*run.said.values()] * 5) and transcript.duration == 15.5
    ((start, end),) = transcript.skipped
    assert 12.45 <= start < 13.5 and end == 15.5
    truth = [(index * WORD_SECONDS, index * WORD_SECONDS + SOUND_SECONDS) for index in range(50)]
    np.testing.assert_allclose([(word.start, word.end) for word in transcript.words], truth, atol=0.021)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(run, browser):
    browser.get((run.setup / "output" / NAME / "report.html").as_uri())
    yield browser
    assert browser.get_log("browser") == []  # It would have script errors, and whatever the page tried to load.


def texts(page, selector):
    return [element.text for element in page.find_elements("css selector", selector) if element.is_displayed()]


def test_the_page_shows_the_results_and_markup_as_text(run, page):
    assert texts(page, "h1") == [NAME] and page.title.startswith(NAME)
    assert texts(page, ".ranking td.name") == [SYSTEM, "wordy", SYSTEM]
    assert texts(page, ".ranking td:nth-child(2)")[::2] == [f"{100 * 4 / 14:.2f}", "0.00"]
    assert texts(page, ".ranking tr:nth-child(2) td:last-child") == ["0.125"]  # worse in each of four utterances
    assert texts(page, ".speakers td.name") == [SPEAKER]
    assert texts(page, ".confusions.D td.name") == [WORD] and texts(page, ".words .D") == [WORD] * 4
    assert len(page.find_elements("css selector", "script, img:not([alt=Spectrogram]), h1 b")) == 1
    assert texts(page, "#training h3") == ["asr/training", "lm/training"]
    assert texts(page, ".legend") == ["dev 2.5"] * 2
    assert len(texts(page, ".lane")) == 8
    page.find_elements("css selector", ".tabs button")[1].click()
    assert texts(page, ".example") == [] and "No utterance has an error." in texts(page, ".split p")


DECODE_ALL = """
    const decode = async (audio) => {
      const bytes = Uint8Array.from(atob(audio.src.split(",")[1]), (byte) => byte.charCodeAt(0));
      const sound = await new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer);
      const loud = (from, to) => Math.max(...sound.getChannelData(0).slice(16000 * from, 16000 * to)) > 0.3;
      return [sound.duration, loud(0.01, 0.02), loud(0.215, 0.235), loud(0.26, 0.27)];
    };
    Promise.all([...document.querySelectorAll("audio")].map(decode)).then(arguments[0], arguments[0]);
"""


def test_the_audio_decodes_in_step_with_the_plot_and_a_word_plays(page):
    decoded = page.execute_async_script(DECODE_ALL)
    assert sorted(seconds for seconds, *_ in decoded) == pytest.approx([0.5, 0.5, 0.75, 0.75], abs=0.03)
    assert [sounds for _, *sounds in decoded] == [[True, False, True]] * 4
    assert page.execute_script("return [...document.images].map((image) => image.naturalHeight)") == [64] * 4
    page.find_elements("css selector", ".lane button")[1].click()
    start = "const played = document.querySelector('audio').played; return played.length && played.start(0)"
    assert WebDriverWait(page, 120).until(lambda page: page.execute_script(start)) == pytest.approx(0.25, abs=0.021)


def test_the_links_to_jobs_work_from_the_link_and_from_the_file_behind_it(run, page):
    for url in (page.current_url, (run.setup / "output" / NAME / "report.html").resolve().as_uri()):
        page.get(url)
        links = page.execute_script("return [...document.querySelectorAll('#job-list a')].map((link) => link.href)")
        paths = [Path(url2pathname(urlsplit(link).path)) for link in links]
        assert all(path.exists() and path.is_relative_to(run.setup / "work") for path in paths)
        assert Path(run.checkpoint.creator._sis_file("log.run.1")) in paths
    page.find_element("link text", "log.run.1").click()
    WebDriverWait(page, 120).until(lambda page: "the log of tasks/" in page.page_source)
