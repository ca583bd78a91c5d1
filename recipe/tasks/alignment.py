"""HMMs of transcripts, and forced alignment with them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from recipe.base.files import write_text
from recipe.speech.hmm.topology import HmmTopology, Transitions, read_topology, write_topology
from recipe.speech.manifest import read_manifest
from recipe.workflow import Job, Task, tk

if TYPE_CHECKING:
    from recipe.speech.hmm.automata import Transcripts

_RQMT = {"cpu": 1, "mem": 4, "time": 4}


class HmmTopologyJob(Job):
    """Gives each phoneme of a lexicon its HMM states, in `out_topology`.

    `out_labels` and `out_units` are vocabulary files, with the names of the states and with those of silence and the
    phonemes. `out_num_labels` and `out_num_units` are their sizes.

    Args:
        lexicon: A lexicon file.
        states: The number of states of each phoneme.
        transitions: The fields of `Transitions`.
    """

    def __init__(self, lexicon: tk.Path, *, states: int, transitions: Mapping[str, float]) -> None:
        self.lexicon = lexicon
        self.states = states
        self.transitions = Transitions(**transitions)
        self.out_topology = self.output_path("topology.json")
        self.out_labels = self.output_path("labels.vocab")
        self.out_units = self.output_path("units.vocab")
        self.out_num_labels = self.output_var("num_labels")
        self.out_num_units = self.output_var("num_units")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.speech.lexicons import read_lexicon

        phonemes = read_lexicon(self.lexicon.get_path()).units
        topology = HmmTopology(phonemes, states=self.states, transitions=self.transitions)
        write_topology(topology, self.out_topology.get_path())
        for names, file, size in (
            (topology.label_names, self.out_labels, self.out_num_labels),
            (topology.units, self.out_units, self.out_num_units),
        ):
            write_text(file.get_path(), f"{ {name: index for index, name in enumerate(names)}!r}\n", checksum=True)
            size.set(len(names))


class AutomataJob(Job):
    """Writes the HMM of each utterance's transcript to `out_hdf`, for the loss `full_sum` or the layer `best_path`.

    An utterance with a word that the lexicon lacks gets no arcs, so a training passes over it.

    Args:
        manifest: The utterances.
        lexicon: A lexicon file.
        topology: The `out_topology` of an `HmmTopologyJob`.
        priors: A file of log priors. The arcs' scores then divide the posteriors by those.
        prior_scale: The power to which the priors are raised for that.
    """

    def __init__(
        self,
        manifest: tk.Path,
        lexicon: tk.Path,
        topology: tk.Path,
        *,
        priors: tk.Path | None = None,
        prior_scale: float = 1.0,
    ) -> None:
        self.manifest = manifest
        self.lexicon = lexicon
        self.topology = topology
        self.priors = priors
        self.prior_scale = prior_scale
        self.out_hdf = self.output_path("automata.hdf")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=_RQMT)

    def run(self) -> None:
        from recipe.speech.hmm.automata import write_automata
        from recipe.speech.hmm.priors import read_priors

        transcripts, scores = _transcripts(self.lexicon, self.topology), None
        if self.priors is not None:
            scores = -self.prior_scale * read_priors(self.priors.get_path(), transcripts.topology.num_labels)
        write_automata(self.out_hdf.get_path(), read_manifest(self.manifest.get_path()), transcripts, scores)


class AlignmentJob(Job):
    """Turns the best paths through the automata of an `AutomataJob` into alignments.

    `out_states` is an HDF file with the state of each frame. `out_phonemes` is one with the phonemes and silences as
    `data`, their numbers of frames as `durations`, and their words' positions in the transcript, or -1, as `words`.
    `out_word_times` is like that of a `WordTimesJob`. `out_unaligned` lists the utterances that are left out, and why.

    Args:
        paths: An HDF file with `LAYER/arcs` of a `best_path` layer.
        manifest: This and the next two are what the `AutomataJob` was given.
        lexicon: A lexicon file.
        topology: The states.
        framing: The frames' `step` and `window` in seconds. If it is empty, they share their utterance's time evenly.
    """

    def __init__(
        self, paths: tk.Path, manifest: tk.Path, lexicon: tk.Path, topology: tk.Path, *, framing: Mapping[str, float]
    ) -> None:
        self.paths = paths
        self.manifest = manifest
        self.lexicon = lexicon
        self.topology = topology
        self.framing = framing
        self.out_states = self.output_path("states.hdf")
        self.out_phonemes = self.output_path("phonemes.hdf")
        self.out_word_times = self.output_path("word_times.jsonl")
        self.out_unaligned = self.output_path("unaligned.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=_RQMT)

    def run(self) -> None:
        from recipe.speech.hmm.alignment import write_alignments
        from recipe.speech.hmm.framing import Framing

        write_alignments(
            self.paths.get_path(),
            self.manifest.get_path(),
            _transcripts(self.lexicon, self.topology),
            Framing(**self.framing),
            states=self.out_states.get_path(),
            phonemes=self.out_phonemes.get_path(),
            word_times=self.out_word_times.get_path(),
            unaligned=self.out_unaligned.get_path(),
        )


class WordTimesToCTMJob(Job):
    """Writes words with times as the CTM file `out_ctm_file`, in which times count from the start of the recording.

    Args:
        word_times: The `out_word_times` of an `AlignmentJob`.
        manifest: Its utterances.
    """

    def __init__(self, word_times: tk.Path, manifest: tk.Path) -> None:
        self.word_times = word_times
        self.manifest = manifest
        self.out_ctm_file = self.output_path("alignment.ctm")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=_RQMT)

    def run(self) -> None:
        from recipe.speech.scoring.nist import write_timed_ctm

        write_timed_ctm(self.out_ctm_file.get_path(), self.word_times.get_path(), self.manifest.get_path())


class AlignmentToTextGridsJob(Job):
    """Fills the folder `out_textgrids` with a Praat TextGrid for each utterance, with its words and its phones.

    Args:
        phonemes: The `out_phonemes` of an `AlignmentJob`.
        word_times: Its `out_word_times`.
        manifest: This and the next two are what that job was given.
        topology: The states.
        framing: Where the frames lie.
    """

    def __init__(
        self,
        phonemes: tk.Path,
        word_times: tk.Path,
        manifest: tk.Path,
        topology: tk.Path,
        *,
        framing: Mapping[str, float],
    ) -> None:
        self.phonemes = phonemes
        self.word_times = word_times
        self.manifest = manifest
        self.topology = topology
        self.framing = framing
        self.out_textgrids = self.output_path("textgrids", directory=True)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=_RQMT)

    def run(self) -> None:
        from recipe.speech.hmm.alignment import write_textgrids
        from recipe.speech.hmm.framing import Framing

        write_textgrids(
            self.out_textgrids.get_path(),
            self.manifest.get_path(),
            self.phonemes.get_path(),
            self.word_times.get_path(),
            read_topology(self.topology.get_path()),
            Framing(**self.framing),
        )


def _transcripts(lexicon: tk.Path, topology: tk.Path) -> Transcripts:
    from recipe.speech.hmm.automata import Transcripts
    from recipe.speech.lexicons import read_lexicon

    return Transcripts(read_lexicon(lexicon.get_path()), read_topology(topology.get_path()))
