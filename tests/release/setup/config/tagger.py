"""A tagger whose loss sits in a subnetwork in a loop, on a little data that this config makes.

    ./sis manager config/tagger.py

The loop runs along the tags and predicts each from those before it. The scores of each epoch are in
output/tagger/learning_rates.
"""

import random

from recipe.tasks.config import ReturnnConfig
from recipe.tasks.training import ReturnnTrainingJob
from recipe.tasks.translation import WriteTranslationDataJob
from recipe.workflow import tk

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
    sizes = {"train": 400, "dev": 50}
    data = WriteTranslationDataJob({split: [tagged_sentence(rng) for _ in range(sizes[split])] for split in sizes})
    config = ReturnnConfig(
        {
            "network": NETWORK,
            "extern_data": data.extern_data,
            "train": data.dataset("train") | {"seq_ordering": "random"},
            "dev": data.dataset("dev"),
            "batch_size": 200,
            "optimizer": "adam",
            "learning_rate": 0.02,
        }
    )
    training = ReturnnTrainingJob(config, num_epochs=8).add_alias("tagger/training")
    tk.register_output("tagger/learning_rates", training.out_learning_rates)
