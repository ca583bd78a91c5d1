"""Records what KenLM estimates and scores, in the folder kenlm/. Its `lmplz` and `query` must be on the PATH.

    python -m tests.words.record_kenlm

The recordings are from KenLM at commit 4cb443e.
"""

import json
import random
import re
import subprocess
import tempfile
from pathlib import Path

from recipe.base.files import read_text, write_text

FOLDER = Path(__file__).with_name("kenlm")
# The text, the order and the pruning thresholds of each model.
MODELS = {
    "trigram": ("open", 3, []),
    "pruned": ("open", 5, [1, 1, 2]),
    "unigram": ("open", 1, []),
    "closed": ("closed", 3, [0, 0, 1]),
    "tiny": ("tiny", 4, []),
}
# As other toolkits prune: "a b c" is there without "b c", and some back-off weights are missing. There is no <unk>.
GAPS = """\\data\\
ngram 1=5
ngram 2=4
ngram 3=2

\\1-grams:
-99\t<s>\t-0.5
-0.9\t</s>
-0.6\ta\t-0.25
-0.7\tb\t0.125
-0.8\tc

\\2-grams:
-0.1\t<s> a\t-0.3
-0.2\ta b\t-0.4
-0.3\tc </s>
-0.4\tc c

\\3-grams:
-0.05\ta b c
-0.15\t<s> a b

\\end\\
"""


def sentences(count, num_words, seed):
    """Words of Zipf's distribution, each of which often decides the next."""
    rng, weights = random.Random(seed), [1 / rank for rank in range(1, num_words + 1)]
    for _ in range(count):
        words = rng.choices(range(num_words), weights, k=rng.randint(1, 8))
        for at in range(1, len(words)):
            words[at] = (words[at - 1] * 3 + 1) % num_words if rng.random() < 0.4 else words[at]
        yield " ".join(f"w{word}" for word in words)


def query(arpa, lines):
    text = "".join(f"{line}\n" for line in lines)
    output = subprocess.run(["query", arpa], input=text, text=True, capture_output=True, check=True).stdout
    scores = [[float(x) for x in re.findall(r"=\d+ \d+ (\S+)\t", row)] for row in output.splitlines()[: len(lines)]]
    including, excluding, oov = re.findall(r"OOVs:\t(\S+)", output)
    return {
        "sentences": dict(zip(lines, scores, strict=True)),
        "perplexity": float(including),
        "perplexity_without_oov": float(excluding),
        "oov_words": int(oov),
    }


def record():
    texts = {"open": sentences(150, 150, 0), "closed": sentences(70, 30, 3), "tiny": ["w1 w2", "w1 w0", "w1 w2"]}
    for name, lines in texts.items():
        write_text(FOLDER / f"{name}.txt.gz", "".join(f"{line}\n" for line in lines))
    arpas = {"gaps": GAPS}
    for name, (text, order, prune) in MODELS.items():
        options = ["-o", order, "-S", "50M", "--discount_fallback", *(["--prune", *prune] if prune else [])]
        command = ["lmplz", *map(str, options)]
        given = read_text(FOLDER / f"{text}.txt.gz")
        arpas[name] = subprocess.run(command, input=given, text=True, capture_output=True, check=True).stdout
    queries = {}
    for name, arpa in arpas.items():
        write_text(FOLDER / f"{name}.arpa.gz", arpa)
        lines = ["a b c", "b c", "a b a b c c", "b x a"] if name == "gaps" else sorted(set(sentences(15, 150, 1)))
        if name != "unigram":  # which `query` can't read
            with tempfile.NamedTemporaryFile("w") as file:
                print(arpa, end="", file=file, flush=True)
                queries[name] = query(file.name, lines)
    write_text(FOLDER / "queries.json", json.dumps(queries) + "\n")


if __name__ == "__main__":
    record()
