"""Flashlight's side of lexicon_search.py, which runs it in another environment. It imports nothing of Boulder's."""

import math
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

# The text of each utterance, and the CPU seconds for all.
Result = tuple[list[str], float]


def timed(decode: Callable[[np.ndarray], str], outputs: Sequence[np.ndarray]) -> Result:
    """The faster of two passes, so that building a graph is not counted."""
    seconds = []
    for _ in range(2):
        started = time.thread_time()
        texts = [decode(output) for output in outputs]
        seconds.append(time.thread_time() - started)
    return texts, min(seconds)


def search(
    arpa: str, spellings: Mapping[str, list[int]], space: int | None, lists: Sequence[list], settings: Sequence[tuple]
) -> Iterator[Result]:
    from flashlight.lib.text import decoder
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    outputs, words = [np.array(each, np.float32) for each in lists], [*spellings, "<unk>"]
    lm, blank = KenLM(arpa, Dictionary(words)), outputs[0].shape[1] - 1
    silence = blank if space is None else space
    trie = decoder.Trie(blank + 1, silence)
    for index, labels in enumerate(spellings.values()):
        trie.insert(labels if space is None else [*labels, space], index, lm.score(lm.start(False), index)[1])
    trie.smear(decoder.SmearingMode.MAX)
    for (hypotheses, tokens), lm_scale, word_bonus in settings:
        options = decoder.LexiconDecoderOptions(
            beam_size=hypotheses,
            beam_size_token=tokens,
            beam_threshold=16,
            lm_weight=lm_scale * math.log(10),
            word_score=word_bonus,
            unk_score=-math.inf,
            sil_score=0,
            log_add=False,
            criterion_type=decoder.CriterionType.CTC,
        )
        searcher = decoder.LexiconDecoder(options, trie, lm, silence, blank, len(spellings), [], False)

        def decode(output: np.ndarray, searcher: decoder.LexiconDecoder = searcher) -> str:
            found = searcher.decode(output.ctypes.data, *output.shape)
            return " ".join(words[index] for best in found[:1] for index in best.words if index >= 0)

        yield timed(decode, outputs)


if __name__ == "__main__":
    pickle.dump(list(search(*pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
