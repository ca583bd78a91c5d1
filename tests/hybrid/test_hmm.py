"""Transcripts' automata against the definition of their HMMs, and the alignments that paths stand for."""

import math
from itertools import combinations, pairwise, product
from pathlib import Path

import numpy as np
import pytest
from praatio import textgrid

from recipe.base.errors import BoulderError, DataError
from recipe.returnn.data.hdf import HDFDataset, HDFWriter
from recipe.speech.hmm.alignment import follow_path, write_alignments, write_counted_priors, write_textgrids
from recipe.speech.hmm.automata import Transcripts, write_automata
from recipe.speech.hmm.framing import Framing
from recipe.speech.hmm.priors import read_priors
from recipe.speech.hmm.topology import HmmTopology, Transitions, read_topology, write_topology
from recipe.speech.lexicons import Lexicon, Pronunciation
from recipe.speech.manifest import Utterance, write_manifest
from recipe.speech.scoring.nist import write_timed_ctm
from tests.support.alignments import automaton_paths

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ENTRIES = [("a", "A", 1.0), ("aa", "AA", 1.0), ("b", "B", 0.7), ("b", "AB", 0.2), ('say"', "B", 1.0)]
LEXICON = Lexicon.of((word, Pronunciation(tuple(units), probability)) for word, units, probability in ENTRIES)
TRANSITIONS = Transitions(loop=-0.3, forward=-1.1, silence_loop=-0.07, silence_forward=-2.9)


def transcripts(states):
    return Transcripts(LEXICON, HmmTopology(LEXICON.units, states=states, transitions=TRANSITIONS))


def all_alignments(text, frames, topology):
    """By the definition: each choice of variants, silences and durations gives labels, phonemes and a score."""
    words = text.split()
    choices = product(product(*(LEXICON.words[word] for word in words)), product([0, 1], repeat=len(words) + 1))
    for variants, pauses in choices:
        units = [(0, -1)] * pauses[0]
        for position, (variant, pause) in enumerate(zip(variants, pauses[1:], strict=True)):
            units += [(topology.units.index(unit), position) for unit in variant.units] + [(0, -1)] * pause
        states = [
            (place, topology.label(topology.units[unit], state) if unit else 0)
            for place, (unit, _) in enumerate(units)
            for state in range(topology.states if unit else 1)
        ]
        for cuts in combinations(range(1, frames), len(states) - 1) if states else ():
            score, labels, durations = sum(math.log(each.probability) for each in variants), [], [0] * len(units)
            for (place, label), (start, end) in zip(states, pairwise([0, *cuts, frames]), strict=True):
                score += (end - start - 1) * (-0.3 if label else -0.07) + (-1.1 if label else -2.9)
                labels += [label] * (end - start)
                durations[place] += end - start
            yield labels, units, durations, score


@pytest.mark.parametrize(("text", "states"), [("", 3), ("a", 3), ("b a", 2), ("aa a", 1), ("b b b", 1)])
@pytest.mark.parametrize("frames", [1, 4, 7])
def test_an_automaton_has_each_alignment_once(text, states, frames):
    maker, found = transcripts(states), []
    automaton = maker.automaton(text)
    assert automaton.arcs[:, :2].max() < len(automaton.arcs) + 2
    for path in automaton_paths(automaton.arcs, frames):
        aligned = follow_path(np.array(path), automaton, maker.topology, text.split(), np.arange(frames + 1))
        units = list(zip(aligned.phonemes.tolist(), aligned.positions.tolist(), strict=True))
        found.append((aligned.labels.tolist(), units, aligned.durations.tolist(), automaton.arcs[path, 3].sum()))
        spoken = np.repeat(aligned.positions, aligned.durations).tolist()
        times = [(word, spoken.index(n), spoken.index(n) + spoken.count(n)) for n, word in enumerate(text.split())]
        assert [word[:3] for word in aligned.words] == times
    found, expected = sorted(found), sorted(all_alignments(text, frames, maker.topology))
    assert expected or frames < 7
    assert [each[:3] for each in found] == [each[:3] for each in expected]
    assert [each[3] for each in found] == pytest.approx([each[3] for each in expected], abs=1e-5)


def utterance(name, text, **fields):
    return Utterance(name, audio=Path("a.wav"), text=text, duration=0.075, **fields)


def test_priors_go_into_the_arcs_and_a_missing_word_leaves_none(capsys):
    maker, scores = transcripts(1), np.array([1.0, 10.0, 100.0])
    write_automata("out.hdf", [utterance("1", "b"), utterance("2", "a c")], maker, scores)
    with HDFDataset(["out.hdf"]) as dataset:
        added = dataset.read(0, "data") - (automaton := maker.automaton("b")).arcs
        assert added[:, 3] == pytest.approx(scores[automaton.labels])
        assert not len(dataset.read(1, "data"))
    assert capsys.readouterr().out == "1 of 2 utterances are left out, since the lexicon lacks 'c'\n"
    with pytest.raises(DataError, match=r"every utterance has one of them: A, B\. Most differ only in letter case"):
        write_automata("none.hdf", [utterance("1", "A B")], maker)
    assert not Path("none.hdf").exists()


def test_a_lexicon_with_other_phonemes_is_refused():
    with pytest.raises(DataError, match="phonemes that the model lacks: B"):
        Transcripts(LEXICON, HmmTopology(("A",)))


def test_the_files_of_an_alignment():
    maker, framing, text = transcripts(1), Framing(step=0.01, window=0.025), 'aa say"'
    segment = utterance("../r/1", text, recording="r", start=2.0, end=2.075)
    write_manifest("manifest", [segment, utterance("short", text), utterance("new", "c a c")])
    automaton = maker.automaton(text)
    paths = automaton_paths(automaton.arcs, 6)
    with HDFWriter("paths.hdf", 1) as writer:
        path = next(path for path in paths if automaton.labels[path].tolist() == [0, 1, 1, 0, 2, 2])
        for tag, arcs in {"new": [-1] * 6, "short": [-1] * 2, "../r/1": path}.items():
            writer.add(tag, np.array(arcs)[:, None])
    files = {name: name for name in ("states", "phonemes", "word_times", "unaligned")}
    write_alignments("paths.hdf", "manifest", maker, framing, **files)
    assert Path("unaligned").read_text() == "short\t2 frames are too few for its transcript\nnew\tthe lexicon lacks c\n"
    with HDFDataset(["phonemes"]) as dataset:
        read = [dataset.read(0, key).tolist() for key in ("data", "durations", "words")]
        assert (list(dataset.tags), read) == (["../r/1"], [[0, 1, 1, 0, 2], [1, 1, 1, 1, 2], [-1, 0, 0, -1, 1]])

    write_timed_ctm("ctm", "word_times", "manifest")
    assert Path("ctm").read_text() == 'r 1 2.018 0.020 aa\nr 1 2.048 0.027 say"\n'
    Path("grids").mkdir()
    write_textgrids("grids", "manifest", "phonemes", "word_times", maker.topology, framing)
    grid = textgrid.openTextgrid("grids/..%2Fr%2F1.TextGrid", includeEmptyIntervals=False)
    assert [[tuple(entry) for entry in tier.entries] for tier in grid.tiers] == [
        [(0.0175, 0.0375, "aa"), (0.0475, 0.075, 'say"')],
        [(0.0175, 0.0275, "A"), (0.0275, 0.0375, "A"), (0.0475, 0.075, "B")],
    ]

    write_counted_priors("priors", "states", 4)
    # The last state never occurs, and gets the mean prior.
    assert np.exp(read_priors("priors", 4)) == pytest.approx([1 / 3, 1 / 3, 1 / 3, 1 / 4])
    with pytest.raises(DataError, match="priors must have 5 log priors"):
        read_priors("priors", 5)


def test_frames_of_an_unknown_step_share_the_time():
    assert Framing().boundaries(4, 2.0).tolist() == [0, 0.5, 1, 1.5, 2]


def test_a_topology_is_read_as_it_was_written():
    write_topology(topology := transcripts(2).topology, "topology.json")
    assert read_topology("topology.json") == topology
    assert topology.label_names == ("[SILENCE]", "A.0", "A.1", "B.0", "B.1")


@pytest.mark.parametrize(
    ("old", "new"),
    [('"states": 2', '"states": 0'), ("-0.3", "NaN"), ('"B"', '"A"'), ("{", "["), ('"version": 1', '"version": 2')],
)
def test_a_broken_topology_is_refused(old, new):
    write_topology(transcripts(2).topology, "good.json")
    Path("bad.json").write_text(Path("good.json").read_text().replace(old, new))
    with pytest.raises(BoulderError, match=r"bad\.json is not an HMM topology"):
        read_topology("bad.json")
