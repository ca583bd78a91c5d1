"""A tagger whose loss sits in a subnetwork in a loop, on a little data that this config makes.

    ./sis manager config/tagger.py

The loop runs along the tags and predicts each from those before it. The scores of each epoch are in
output/tagger/learning_rates.
"""

import random

from recipe import asr

WORDS = {
    "DET": ["the", "a"],
    "ADJ": ["small", "old", "green"],
    "NOUN": ["dog", "river", "stone", "child"],
    "VERB": ["sees", "finds", "carries"],
    "STOP": ["."],
}

NETWORK = {
    "output": {
        "class": "rec",
        "from": "data:classes",
        "unit": {
            "tag_embedding": {"class": "linear", "from": "data:source", "n_out": 8, "with_bias": False},
            "output": {
                "class": "subnetwork",
                "from": "prev:tag_embedding",
                "subnetwork": {
                    "lstm": {"class": "rnn_cell", "from": "data", "unit": "LSTMBlock", "n_out": 16},
                    "output": {"class": "softmax", "from": "lstm", "target": "classes", "loss": "ce"},
                },
            },
        },
    }
}


def tagged_sentence(rng: random.Random) -> tuple[str, str]:
    subject, thing = (["DET", *["ADJ"] * rng.randrange(2), "NOUN"] for _ in range(2))
    tags = [*subject, "VERB", *thing, "STOP"]
    return " ".join(rng.choice(WORDS[tag]) for tag in tags), " ".join(tags)


def py() -> None:
    rng = random.Random(0)
    train, dev = ([tagged_sentence(rng) for _ in range(count)] for count in (400, 50))
    training = asr.Training(epochs=8, learning_rate=0.02, weight_decay=0.0, batch_size=200)
    asr.train_network("tagger", NETWORK, asr.parallel_text(train=train, dev=dev), training)
