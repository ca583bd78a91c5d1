"""N-grams and hotwords inside a beam search add exactly what the finished text scores."""

import math
import random
from functools import partial

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.models.conformer import ConformerTransducer
from recipe.models.language_models import LstmLm
from recipe.models.networks import search_net
from recipe.returnn import nn
from recipe.returnn.data.vocabulary import LabelTable, load_vocabulary
from recipe.returnn.data.vocabulary.classes import Utf8Bytes
from recipe.speech.decoding.hotwords import total_boost
from recipe.speech.fusion.lookahead import SPELLING_COST
from recipe.speech.fusion.network import with_scorer
from recipe.speech.fusion.scorer import WordScorer
from recipe.speech.ngrams.kneser_ney import estimate
from recipe.speech.tokenizers.labels import train_sentencepiece
from tests.support.alignments import hypotheses
from tests.support.networks import layer, make_batch, make_model
from tests.support.searches import attention_model

TEXT = "a ab b\nab ab\nb a\nabb a ab b\nba a\nb b a ab\n"
HOTWORDS = {"a b": 3.0, "b ab": 4.0, "b": 0.5, "a b a": 5.0, "bb": 2.0}
SCALES = {"ngram_scale": 0.7, "word_bonus": 0.4}
ENCODER = {"num_layers": 0, "dim": 8, "num_heads": 2, "kernel_size": 3, "conv_layers": 1, "strides": [2]}


def table(labels, separator):
    return LabelTable({label: index for index, label in enumerate(["</s>", *labels])}, "test", separator=separator)


CHARACTERS = table(" ab", "")
CLASSES = {"dim": CHARACTERS.size, "sparse": True}


@pytest.fixture
def ngram(tmp_path):
    (tmp_path / "text").write_text(TEXT)
    return estimate(tmp_path / "text", 3)


def text_score(text, ngram, hotwords):
    words = text.split()
    score = total_boost(words, hotwords)
    if ngram is None:
        return score
    rarest = min(ngram.score([], word) for word in TEXT.split())
    for at, word in enumerate([*words, "</s>"]):
        log_prob = math.log(10) * ngram.score(["<s>", *words[:at]], word)
        if word not in ngram.words and word in " ".join(hotwords).split():
            log_prob = max(log_prob, math.log(10) * rarest)
        elif word not in ngram.words:
            log_prob -= SPELLING_COST * (len(word) + 1)
        score += SCALES["ngram_scale"] * log_prob
    return score + SCALES["word_bonus"] * len(words)


@pytest.mark.parametrize("has_ngram", [True, False])
@pytest.mark.parametrize("kind", ["characters", "sentencepiece", "bpe", "words"])
def test_the_scores_along_any_labels_sum_to_that_of_their_text(kind, has_ngram, ngram, tmp_path):
    vocabulary = CHARACTERS
    if kind == "sentencepiece":
        train_sentencepiece(tmp_path / "model", tmp_path / "text", vocab_size=9, model_type="bpe")
        vocabulary = load_vocabulary({"class": "SentencePieces", "model_file": str(tmp_path / "model")})
    elif kind != "characters":
        vocabulary = table(["a", "b", "ab", "bb", *(["a@@", "b@@", "ab@@"] if kind == "bpe" else ["aa"])], " ")
    ngram, rng = ngram if has_ngram else None, random.Random(0)
    scorer, scales = WordScorer(vocabulary, ngram, HOTWORDS), SCALES.values() if has_ngram else ()
    for _ in range(300):
        labels = rng.choices(range(1, vocabulary.size), k=rng.randint(0, 9))
        state, total = np.zeros(1, int), 0.0
        for label in labels + [0] * rng.randint(0, 2):
            total += scorer.scores(state, *scales)[0, label]
            state = scorer.advance(state, np.array([label]))
        text = f"{vocabulary.decode(labels)} ".replace("@@ ", "")
        assert total + scorer.final_scores(state, *scales)[0] == pytest.approx(
            text_score(text, ngram, HOTWORDS), abs=1e-4
        )


def attention():
    return attention_model(beam_size=130, length_normalization=False), {"data": {"dim": 3}, "classes": CLASSES}


def transducer():
    dims = nn.FeatureDim("features", 3), nn.FeatureDim("labels", CHARACTERS.size)
    net = search_net(partial(ConformerTransducer, **ENCODER), *dims, beam_size=130, lm=partial(LstmLm, dim=4))
    return net.net_dict, net.extern_data


@pytest.mark.slow
@pytest.mark.parametrize("make_search", [attention, transducer])
def test_a_beam_that_holds_everything_has_the_plain_scores_plus_those_of_the_texts(make_search, ngram):
    network, extern_data = make_search()
    network |= {name: layer("constant", [], value=value) for name, value in SCALES.items()}
    fused = with_scorer(network, lambda: WordScorer(CHARACTERS, ngram, HOTWORDS), has_ngram=True)
    batch = {"data": make_batch((6, 3, 0), (0, 0, 0), junk=np.nan)["data"]}
    plain, found = (
        make_model(each, extern_data, search=True).search(batch, ["output"])["output"] for each in (network, fused)
    )
    assert (np.diff(found.scores) <= 0).all()
    for row, at_least in enumerate((20, 9, 1)):
        expected = {labels: score for labels, score in hypotheses(plain, row).items() if 0 not in labels}
        assert len(expected) >= at_least
        for labels, score in expected.items():
            added = text_score(CHARACTERS.decode(labels), ngram, HOTWORDS)
            assert hypotheses(found, row)[labels] == pytest.approx(score + added, abs=1e-3)


def test_a_hotword_wins_that_the_plain_beam_drops_and_half_of_one_gains_nothing():
    unit = {"output": layer("choice", "data:source", beam_size=2, merge="ctc", input_type="prob")}
    network = {"output": layer("rec", "data", unit=unit)}
    # Each frame has its probabilities of </s>, the space, a, b and the blank. The second sequence can't say "bb".
    a, blank, only_a = [0, 0.2, 0.7, 0.1, 0], [0, 0, 0, 0, 1], [0, 0, 1, 0, 0]
    batch = {"data": (np.float32([[a, blank, a], [a, blank, only_a]]), [3, 3])}

    def texts(network):
        result = make_model(network, {"data": {"dim": 5}}, search=True).search(batch, ["output"])["output"]
        return [[CHARACTERS.decode(x for x in labels if x < 4) for labels in hypotheses(result, row)] for row in (0, 1)]

    assert not any("b" in text for text in texts(network)[0])
    boosted = texts(with_scorer(network, lambda: WordScorer(CHARACTERS, None, {"bb": 5.0}), has_ngram=False))
    assert [beam[0] for beam in boosted] == ["bb", "aa"]


def test_what_cannot_be_fused_is_refused(ngram):
    with pytest.raises(BoulderError, match=r"can't spell these hotwords: AB, c\. Did you mean 'ab'\?"):
        WordScorer(CHARACTERS, None, {"a c": 1, "AB": 1})
    with pytest.raises(BoulderError, match=r"can spell only 0 of the n-gram's 5 words.*case="):
        WordScorer(table(" AB", ""), ngram, {})
    with pytest.raises(BoulderError, match="and not bytes"):
        WordScorer(Utf8Bytes(()), ngram, {})
    with pytest.raises(BoulderError, match="For CTC, use LexiconSearch"):
        with_scorer({"output": layer("softmax", "data", loss="ctc")}, object, has_ngram=False)
    unit = {"output": layer("choice", "data:source", beam_size=2)}
    network = with_scorer(
        {"output": layer("rec", "data", unit=unit)}, lambda: WordScorer(CHARACTERS, None, {}), has_ngram=False
    )
    with pytest.raises(BoulderError, match="it chooses among 3 labels, but its scorer scores 4"):
        make_model(network, {"data": {"dim": 3}}, search=True).search({"data": (np.ones((1, 2, 3)), [2])}, ["output"])
