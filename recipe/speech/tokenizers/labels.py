"""Vocabularies from text, and transcripts as label sequences."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, not_utf8, reading, reason, write_text
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.manifest import Utterance
from recipe.speech.text import tidy

# In this order in every vocabulary: RETURNN's decoders start and end with label 0.
END, UNKNOWN = "</s>", "<unk>"
SENTENCEPIECE_MODEL_TYPES = ("unigram", "bpe")
WORD_START = "\u2581"


def write_transcripts(path: FilePath, utterances: Iterable[Utterance]) -> None:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(f"{tidy(utterance.text)}\n" for utterance in utterances)


def write_character_vocabulary(path: FilePath, text_file: FilePath) -> int:
    """Writes a dict from label to index, and returns its size. The space is always a label."""
    labels = [END, UNKNOWN, *sorted(_characters(text_file))]
    write_text(path, "{\n" + "".join(f"{label!r}: {index},\n" for index, label in enumerate(labels)) + "}\n")
    return len(labels)


def train_sentencepiece(path: FilePath, text_file: FilePath, *, vocab_size: int, model_type: str) -> int:
    """Writes a model of at most `vocab_size` pieces that gives every word back as it was, and returns its size."""
    import sentencepiece

    characters = _characters(text_file)
    if WORD_START in characters:
        raise DataError(f"{text_file} has the character {WORD_START} (U+2581), which SentencePiece reads as a space")
    if vocab_size < (needed := len(characters) + 2):
        raise DataError(f"vocab_size is {vocab_size}, but the characters of {text_file} alone need {needed} labels")
    model = io.BytesIO()  # Given file names, the trainer would store them in the model.
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_sentences(text_file),
            model_writer=model,
            model_type=model_type,
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            # The trainer cuts "<unk>" and "</s>" out of its text, and would lose their characters with them.
            required_chars="".join(sorted(characters - {" "})),
            normalization_rule_name="identity",
            max_sentence_length=2**20,
            eos_id=0,
            unk_id=1,
            bos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise DataError(f"SentencePiece cannot be trained on {text_file}: {reason(error)}") from None
    with atomic_path(path) as partial:
        partial.write_bytes(model.getvalue())
    return int(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).get_piece_size())


def write_labels(path: FilePath, utterances: Iterable[Utterance], vocabulary_options: Mapping[str, Any]) -> None:
    from recipe.returnn.data.hdf import HDFWriter

    vocabulary = load_vocabulary(vocabulary_options)
    with HDFWriter(path, vocabulary.size, sparse=True) as writer:
        for utterance in utterances:
            writer.add(utterance.id, vocabulary.encode(utterance.text))


def _characters(text_file: FilePath) -> set[str]:
    characters: set[str] = set()
    for sentence in _sentences(text_file):
        characters.update(sentence)
    if not characters:
        raise DataError(f"{text_file} has no text")
    return characters | {" "}


def _sentences(text_file: FilePath) -> Iterator[str]:
    with reading(text_file), open(text_file, "rb") as file:
        for number, line in enumerate(file, start=1):
            if b"\0" in line:
                raise not_utf8(text_file, number)
            try:
                yield from filter(None, map(tidy, line.decode("utf-8-sig").split("\r")))
            except UnicodeDecodeError:
                raise not_utf8(text_file, number) from None
