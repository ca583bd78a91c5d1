"""With a wide beam, the lexicon search equals brute force."""

import math
import random
from collections import defaultdict
from functools import cache, partial
from itertools import combinations, groupby, pairwise, product

import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.decoding.decoder import LexiconDecoder
from recipe.speech.decoding.hotwords import total_boost
from recipe.speech.decoding.options import LexiconOptions, Scales
from recipe.speech.decoding.search import GraphSearch, align, with_hotwords
from recipe.speech.decoding.spotting import Spotter
from recipe.speech.decoding.topologies import Ctc, Hmm
from recipe.speech.hmm.topology import HmmTopology, Transitions, write_topology
from recipe.speech.lexicons import Lexicon, Pronunciation, spelling
from recipe.speech.ngrams import read_arpa

FRAMES, KNOWN, UNKNOWN_LOG_PROB = 6, ["u", "v", "w"], -1.5


def characters(labels):
    return load_vocabulary({"class": "CharacterTargets", "labels": list(labels), "unknown_label": 0})


class Case:
    """A lexicon with variants and homophones, a trigram in which backing off often pays, and hotwords."""

    def __init__(self, seed, folder):
        self.rng = rng = random.Random(seed)
        self.lexicon = Lexicon.of(
            (word, Pronunciation(tuple(rng.choices("abc", k=rng.choice([1, 2, 2, 3]))), rng.choice([1, 0.4])))
            for word in [*KNOWN, "u", "x", "y", "z"]  # The trigram lacks the last three.
        )
        phrases = rng.sample(["x", "u v", "v", "v u v", "w x", "u u"], seed % 3)
        self.hotwords = {phrase: rng.uniform(0, 4) for phrase in phrases}
        self.scales = {"lm_scale": rng.choice([0.3, 1, 3]), "word_bonus": rng.uniform(-1, 4)}
        orders = [[(word,) for word in ["<s>", "</s>", "<unk>", "other", *KNOWN]]]
        for _ in range(2):
            longer = product(orders[-1], [*KNOWN, "</s>"])
            orders.append([(*old, new) for old, new in longer if old[-1] != "</s>" and rng.random() < 0.6])
        self.ngrams = {each: (rng.uniform(-2, -0.1), rng.uniform(-1, 0.2)) for order in orders for each in order}
        self.ngrams["<unk>",] = UNKNOWN_LOG_PROB, 0
        lines = ["\\data\\", *(f"ngram {n}={len(order)}" for n, order in enumerate(orders, 1))]
        for n, order in enumerate(orders, 1):
            lines += ["", f"\\{n}-grams:"]
            for each in order:
                lines.append(f"{self.ngrams[each][0]}\t{' '.join(each)}" + f"\t{self.ngrams[each][1]}" * (n < 3))
        (folder / "lm.arpa").write_text("\n".join([*lines, "", "\\end\\", ""]))
        self.ngram = read_arpa(folder / "lm.arpa")
        boosted = " ".join(self.hotwords).split()
        sharers = [word for word in "xyz" if word not in boosted]
        for word in "xyz":
            self.ngrams[word,] = UNKNOWN_LOG_PROB - (word in sharers) * math.log10(len(sharers)), 0

    def log_probs(self, labels):
        return np.log(np.random.default_rng(self.rng.randrange(2**32)).dirichlet([0.5] * labels, FRAMES)).astype("f")

    def log10(self, history, word):
        if (*history, word) in self.ngrams:
            return self.ngrams[*history, word][0]
        return self.ngrams.get(history, (0, 0))[1] + self.log10(history[1:], word)

    def sentences(self, room):
        """Each sequence of (word, pronunciation) that has at most so many units."""
        yield ()
        for entry in self.lexicon.entries():
            if len(entry[1].units) <= room:
                yield from ((entry, *rest) for rest in self.sentences(room - len(entry[1].units)))

    def check(self, topology, log_probs, acoustic_score, room):
        scales, expected = Scales(**self.scales), defaultdict(lambda: -math.inf)
        for sentence in self.sentences(room):
            if (score := acoustic_score(tuple(each.units for _, each in sentence))) > -math.inf:
                words = tuple(word for word, _ in sentence)
                text = ("<s>", *words, "</s>")
                lm = math.log(10) * sum(self.log10(text[max(i - 2, 0) : i], text[i]) for i in range(1, len(text)))
                score += scales.lm_scale * (lm + sum(math.log(each.probability) for _, each in sentence))
                score += scales.word_bonus * len(words) + total_boost(words, self.hotwords)
                expected[words] = max(expected[words], score)
        search = GraphSearch(topology, self.lexicon, self.ngram, hotwords=self.hotwords, beam=100, max_active=10**6)
        for n_best in (1, 7):
            found = search.search(log_probs, scales, n_best)
            assert len({words for _, words in found}) == len(found)
            for scores in ([score for score, _ in found], [expected[words] for _, words in found]):
                assert scores == pytest.approx(sorted(expected.values(), reverse=True)[:n_best], abs=0.005)


def best_ctc_scores(log_probs, labels):
    """For each text, the score of its best path."""
    best = defaultdict(lambda: -math.inf)
    paths = np.array(list(product(range(len(labels) + 1), repeat=len(log_probs))))
    for path, score in zip(paths.tolist(), log_probs[np.arange(len(log_probs)), paths].sum(1).tolist(), strict=True):
        text = "".join(labels[label] for label, _ in groupby(path) if label < len(labels))
        best[text] = max(best[text], score)
    return best


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("space", ["", " "])
def test_ctc_equals_brute_force(tmp_path, seed, space):
    case, labels = Case(seed, tmp_path), f"abc{space}"
    best = best_ctc_scores(log_probs := case.log_probs(len(labels) + 1), labels)

    def acoustic_score(words):
        text = space.join(map("".join, words))
        return max(best[each] for each in (text, space + text, text + space, space + text + space if text else ""))

    case.check(Ctc(characters(labels)), log_probs, acoustic_score, FRAMES)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("states", [1, 2])
def test_an_hmm_equals_brute_force(tmp_path, seed, states):
    case, transitions = (
        Case(seed, tmp_path),
        Transitions(loop=-0.3, forward=-0.9, silence_loop=-0.1, silence_forward=-2),
    )
    case.scales |= {"prior_scale": 0.6, "transition_scale": 0.7}
    hmm = HmmTopology(("a", "b", "c"), states=states, transitions=transitions)
    log_probs, priors = case.log_probs(hmm.num_labels), case.log_probs(hmm.num_labels)[0]
    emissions = (log_probs - 0.6 * priors).T.tolist()

    @cache
    def stay(label, start, end):
        loop, forward = (-0.3, -0.9) if label else (-0.1, -2)
        return sum(emissions[label][start:end]) + 0.7 * (loop * (end - start - 1) + forward)

    @cache
    def acoustic_score(words):
        best = -math.inf
        for silences in product([[], [0]], repeat=len(words) + 1):
            labels = [*silences[0]]
            for word, silence in zip(words, silences[1:], strict=True):
                labels += [hmm.label(phoneme, state) for phoneme in word for state in range(states)] + silence
            for cuts in combinations(range(1, FRAMES), len(labels) - 1) if labels else []:
                spans = pairwise([0, *cuts, FRAMES])
                best = max(best, sum(stay(label, *span) for label, span in zip(labels, spans, strict=True)))
        return best

    case.check(Hmm(hmm, priors, case.lexicon), log_probs, acoustic_score, FRAMES // states)


def peaks(path, size, wrong=-8.0):
    return np.where(np.eye(size, dtype=bool)[path], 0, wrong).astype("f")


def spoken(text, labels="abcde ", wrong=-8.0):
    """A CTC output with a frame for each character. The blank is written as a dot."""
    return peaks([f"{labels}.".index(each) for each in text], len(labels) + 1, wrong)


def ctc_search(words, hotwords=None, beam=16):
    topology, hotwords = Ctc(characters("abcde ")), hotwords or {}
    lexicon = with_hotwords(spelling.spell_by_letters(words), topology, hotwords)
    return GraphSearch(topology, lexicon, None, hotwords=hotwords, beam=beam, max_active=100)


def test_a_hotword_that_the_lexicon_lacks_is_spelled_by_the_tokenizer():
    for hotwords, words in [({}, ("ab", "cd")), ({"ab ce": 0}, ("ab", "ce"))]:
        assert ctc_search(["ab", "cd"], hotwords).search(spoken("ab ce."), Scales())[0].words == words


@pytest.mark.parametrize(("hotword", "advice"), [("AB", "Did you mean 'ab'"), ("aZ", "Give their pronunciations")])
def test_a_hotword_that_cannot_be_spelled_is_named(hotword, advice):
    with pytest.raises(DataError, match=f"can't spell these hotwords: {hotword}. {advice}"):
        ctc_search(["ab"], {hotword: 1})


def test_an_hmm_spells_hotwords_only_if_its_phonemes_are_letters():
    hmm, by_letters = partial(Hmm, HmmTopology(("a", "b")), np.zeros(7)), spelling.spell_by_letters(["ab"])
    by_sounds = Lexicon({"abbey": by_letters.words["ab"]})
    assert with_hotwords(by_letters, hmm(by_letters), ["ba"]).words["ba"] == (Pronunciation(("b", "a")),)
    with pytest.raises(DataError, match="can't spell these hotwords: ba"):
        with_hotwords(by_sounds, hmm(by_sounds), ["ba"])


@pytest.mark.parametrize("vowel", ["OW", "OW1"])
def test_further_pronunciations_lose_their_stress_unless_the_model_has_it(tmp_path, vowel):
    files = {f"{name}_file": str(tmp_path / name) for name in ("lexicon", "topology", "priors")}
    (tmp_path / "lexicon").write_text(f"GO G {vowel}\n")
    (tmp_path / "priors").write_text("-1.0\n" * 3)
    write_topology(HmmTopology(("G", vowel), states=1), tmp_path / "topology")
    options = LexiconOptions(kind="lexicon", beam=16, max_active=100, **files)
    decoder = LexiconDecoder(options, None, pronunciations=Lexicon({"OH": (Pronunciation(("OW1",)),)}))
    assert decoder.hypotheses(np.log([[0.01, 0.01, 0.98]]), decoder.options.scales)[0][1] == "OH"


def test_a_lexicon_must_fit_the_model_and_the_ngram(tmp_path):
    with pytest.raises(DataError, match=r"units that the model lacks: x\. The first is in the word 'ax'"):
        ctc_search(["ab", "ax"])
    lexicon, ngram = spelling.spell_by_letters(["a"]), Case(0, tmp_path).ngram
    with pytest.raises(DataError, match="has none of the lexicon's words, such as 'a'"):
        GraphSearch(Ctc(characters("a")), lexicon, ngram, hotwords={}, beam=9, max_active=9)


def test_speech_that_ends_within_a_word_widens_the_beam():
    words = [f"abcde{''.join(rest)}" for rest in product("abc", repeat=3)]
    (found,) = ctc_search([*words, "ab"], beam=0.5).search(spoken("ab abcde", wrong=-30), Scales())
    assert found.words[0] == "ab"


def test_too_few_frames_give_no_hypothesis_and_nan_is_refused():
    search = ctc_search(["ab"])
    assert search.search(spoken("a")[:0], Scales()) == []
    with pytest.raises(DataError, match="NaN"):
        search.search(spoken("a") * np.nan, Scales())
    with pytest.raises(DataError, match=r"gives \[1, 3\], but should give \[frames, 7\]"):
        search.search(spoken("a", "ab"), Scales())


def test_words_are_aligned_without_blanks_and_silence():
    lexicon = spelling.spell_by_letters(["ab", "b"])
    found = align(Ctc(characters("abcde ")), lexicon, ["ab", "b"], spoken(".aa.b. .b."), Scales())
    assert found == [([1, 2, 4], [0, 0, 1]), ([8], [1])]
    hmm = Hmm(HmmTopology(("a", "b"), states=2), np.zeros(5), lexicon)
    found = align(hmm, lexicon, ["ab", "b", "b"], peaks([0, 1, 2, 2, 3, 4, 3, 4, 0, 0, 3, 4], 5), Scales())
    assert [each.frames for each in found] == [[1, 2, 3, 4, 5], [6, 7], [10, 11]]
    with pytest.raises(DataError, match="3 frames are too few for 1 words"):
        align(hmm, lexicon, ["ab"], peaks([1, 2, 3], 5), Scales())


@pytest.mark.parametrize(
    ("hotwords", "expected"),
    [
        ({"ce": 7}, "ab cd a b"),
        ({"ce": 9}, "ab ce a b"),
        ({"ce a": 9, "ab": 1}, "ab ce a b"),
        ({"cda": 9}, "ab cda b"),
        ({"e": 7, "dd": 7}, "ab cd a b"),
    ],
)
def test_spotting_replaces_words_where_the_boost_outweighs_the_acoustics(hotwords, expected):
    assert Spotter(characters("abcde "), hotwords).spot("ab cd a b", spoken("ab cd a b")) == expected


def test_spotting_keeps_a_text_that_ctc_has_too_few_frames_for():
    assert Spotter(characters("abcde "), {"eeee": 5}).spot("ab  cd", spoken("ab")) == "ab  cd"
