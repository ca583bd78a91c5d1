"""Vocabularies from text, and transcripts as label sequences."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, open_text, reason, write_bytes, write_text
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.manifest import Utterance
from recipe.speech.text import tidy

# Labels 0 and 1 of every vocabulary. RETURNN's decoders start and end with label 0.
END, UNKNOWN = "</s>", "<unk>"
SENTENCEPIECE_MODEL_TYPES = ("unigram", "bpe")
WORD_START = "\u2581"


def write_transcripts(path: FilePath, utterances: Iterable[Utterance]) -> None:
    """Writes one transcript a line. A silent utterance gives an empty line."""
    with atomic_path(path, checksum=True) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(f"{tidy(utterance.text)}\n" for utterance in utterances)


def write_character_vocabulary(path: FilePath, text_file: FilePath) -> int:
    """Writes a dict from label to index, and returns its size. The space is always a label."""
    labels = [END, UNKNOWN, *sorted(_characters(text_file))]
    lines = "".join(f"{label!r}: {index},\n" for index, label in enumerate(labels))
    write_text(path, f"{{\n{lines}}}\n", checksum=True)
    return len(labels)


def train_sentencepiece(path: FilePath, text_file: FilePath, *, vocab_size: int, model_type: str) -> int:
    """Writes a SentencePiece model that decodes every word of the text unchanged, and returns its size.

    It has at most `vocab_size` pieces, unless the characters alone need more. Then each character is a piece.
    """
    import sentencepiece

    characters = _characters(text_file)
    if WORD_START in characters:
        raise DataError(f"{text_file} has the character {WORD_START} (U+2581), which SentencePiece reads as a space")
    if vocab_size < (needed := len(characters) + 2):
        print(f"The text has more characters than vocab_size={vocab_size} holds. Each becomes one of {needed} labels.")
        vocab_size = needed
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
    write_bytes(path, model.getvalue(), checksum=True)
    return int(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).get_piece_size())


def write_labels(path: FilePath, utterances: Iterable[Utterance], vocabulary_options: Mapping[str, Any]) -> None:
    """Writes an HDF dataset with the label sequence of each utterance, tagged with its id."""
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
    with open_text(text_file) as lines:
        # Files that were joined with cat have byte-order marks in the middle too.
        yield from filter(None, (tidy(line.removeprefix("\ufeff")) for line in lines))
