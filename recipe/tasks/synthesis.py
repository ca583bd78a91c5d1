"""The jobs of speech synthesis that come before and after the network."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from recipe.base.errors import DataError, first_few
from recipe.base.files import write_text
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.manifest import manifest_parts, read_manifest
from recipe.speech.synthesis.inventory import read_inventory, write_inventory
from recipe.workflow import Job, Task, tk

SENTENCES_PER_TASK = 2_000
SHOWN_WORDS = 200


class SynthesizerDataJob(Job):
    """Makes a synthesiser's training inputs from an alignment.

    `out_hdf` has each utterance's phonemes as `data`, with a pause between all words and at both ends, their
    `durations`, and the `speaker`. `out_train_tags` and `out_dev_tags` divide the utterances: one in 30 is held out,
    since a corpus's own dev set has speakers that the synthesiser doesn't know. `out_inventory` is a JSON file with the
    names of the labels, whose numbers are `out_num_phonemes` and `out_num_speakers`.

    Args:
        alignment: An `AlignmentJob`'s file of phonemes.
        manifest: The utterances that were aligned.
        topology: The aligner's HMM topology.
    """

    def __init__(self, alignment: tk.Path, manifest: tk.Path, topology: tk.Path) -> None:
        self.alignment, self.manifest, self.topology = alignment, manifest, topology
        self.out_hdf = self.output_path("inputs.hdf")
        self.out_train_tags, self.out_dev_tags = self.output_path("train.tags"), self.output_path("dev.tags")
        self.out_inventory = self.output_path("inventory.json")
        self.out_num_phonemes, self.out_num_speakers = self.output_var("num_phonemes"), self.output_var("num_speakers")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 2, "time": 2})

    def run(self) -> None:
        from recipe.speech.hmm.topology import read_topology
        from recipe.speech.synthesis.training_data import inventory_of, spoken_utterances, write_training_inputs

        phonemes = read_topology(self.topology.get_path()).units
        spoken = partial(spoken_utterances, self.alignment.get_path(), self.manifest.get_path(), phonemes)
        inventory = inventory_of(spoken(), phonemes)
        write_inventory(inventory, self.out_inventory.get_path())
        write_training_inputs(
            spoken(),
            inventory,
            inputs=self.out_hdf.get_path(),
            train_tags=self.out_train_tags.get_path(),
            dev_tags=self.out_dev_tags.get_path(),
        )
        self.out_num_phonemes.set(len(inventory.phonemes))
        self.out_num_speakers.set(len(inventory.speakers))


class PhonemizeJob(Job):
    """Turns sentences into a synthesiser's inputs.

    `out_hdf` has each sentence's phonemes as `data`, and its `speaker`. `out_script` has its id, text and speaker as a
    line of JSON. Words that can't be pronounced are an error in a list of sentences. In a manifest they are left out,
    so that they count as a recogniser's errors, and `out_unknown_words` lists them.

    Args:
        sentences: A manifest, or the sentences themselves, whose ids then count from 1.
        inventory: A `SynthesizerDataJob`'s.
        lexicon: The file with the pronunciations of words that the training didn't have.
        speaker: Who says all sentences. By default an utterance keeps its speaker if the synthesiser knows them, and
            otherwise its id picks one.
    """

    def __init__(
        self, sentences: tk.Path | Sequence[str], inventory: tk.Path, lexicon: tk.Path, *, speaker: str | None = None
    ) -> None:
        self.sentences, self.inventory, self.lexicon, self.speaker = sentences, inventory, lexicon, speaker
        self.out_hdf, self.out_script = self.output_path("inputs.hdf"), self.output_path("script.jsonl")
        self.out_unknown_words = self.output_path("unknown_words.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 2, "time": 2})

    def run(self) -> None:
        from recipe.speech.lexicons import read_lexicon
        from recipe.speech.synthesis.sentences import Line, write_inputs

        inventory, lexicon = read_inventory(self.inventory.get_path()), read_lexicon(self.lexicon.get_path())
        lines = (Line(tag, text, self.speaker or inventory.speaker_for(tag, own)) for tag, text, own in self._given())
        paths = {"inputs": self.out_hdf.get_path(), "script": self.out_script.get_path()}
        if unknown := write_inputs(lines, inventory, lexicon, **paths):
            problem = (
                f"The synthesiser can't pronounce {len(unknown):,} of the words: {first_few(unknown, SHOWN_WORDS)}"
            )
            if not isinstance(self.sentences, tk.Path):
                raise DataError(f"{problem}. Give it a lexicon that has them, in the phonemes of its training.")
            print(f"{problem}. They are left out.")
        write_text(self.out_unknown_words.get_path(), "".join(f"{word}\n" for word in unknown))

    def _given(self) -> Iterator[tuple[str, str, str | None]]:
        if isinstance(self.sentences, tk.Path):
            return ((each.id, each.text, each.speaker) for each in read_manifest(self.sentences.get_path()))
        return ((str(number), text, None) for number, text in enumerate(self.sentences, 1))


class GriffinLimJob(Job):
    """Makes audio of log-mel features. `out_audio` has WAV files from 00001.wav on, which `out_manifest` lists.

    Args:
        features: An HDF file with the features of each sentence.
        script: A `PhonemizeJob`'s, with the same sentences in the same order.
        frontend: What the features are. It must not normalise them.
        iterations: The number of passes of the algorithm.
    """

    def __init__(self, features: tk.Path, script: tk.Path, frontend: LogMel, *, iterations: int = 32) -> None:
        self.features, self.script, self.frontend, self.iterations = features, script, frontend, iterations
        self.rqmt = {"cpu": 1, "mem": 2, "time": 4}
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifest = self.output_path("manifest.jsonl")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(parsed_args | {"frontend": vars(parsed_args["frontend"])})

    def tasks(self) -> Iterator[Task]:
        yield Task("vocode", resume="vocode", args=list(range(self._num_parts())), rqmt=self.rqmt)
        yield Task("list_audio", resume="list_audio", mini_task=True)

    def vocode(self, part: int) -> None:
        from recipe.speech.synthesis.recordings import write_audio

        paths = self.out_audio.get_path(), self.features.get_path()
        write_audio(*paths, self.frontend, self.iterations, part, self._num_parts())

    def list_audio(self) -> None:
        from recipe.speech.synthesis.recordings import write_audio_manifest

        write_audio_manifest(self.out_manifest.get_path(), self.out_audio.get_path(), self.script.get_path())

    def _num_parts(self) -> int:
        return len(manifest_parts(self.script.get_path(), SENTENCES_PER_TASK))
