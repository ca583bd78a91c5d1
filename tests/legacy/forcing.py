"""The hypotheses of a search, and what the same weights give for them when they are the targets."""

from contextlib import chdir
from dataclasses import dataclass

import numpy as np

from recipe.compat.configs import load_config
from recipe.returnn.backend import Model
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.search.recognition import hypotheses
from recipe.returnn.run.weights import config_of_checkpoint, trained_params
from tests.legacy.engines import CONFIGS


@dataclass
class Scored:
    """`forced` has a log-probability for each label, and then one for the end unless `limit` stopped the search."""

    labels: list[int]
    score: float
    forced: np.ndarray


def n_best_lists(folder, name, *, target, limit, **overrides):
    """By tag, for the dev set. `limit` gives the most steps for the length of an input."""
    with chdir(folder):
        options = {"search_data": "dev", "search_output_layer": "output", "search_output_file": "unused"}
        config, searcher = _trained(name, task="search", **options, **overrides)
        with Loader(config, "search_data", ["data"]) as loader:
            tags = list(loader.dataset.tags)
            batch = loader.collate(np.arange(len(tags)))
        layer = "output/posterior"
        _, scorer = _trained(name, task="forward", forward_data="dev", forward_output_layer=layer, output_file="unused")

    found = [(row, each) for row, n_best in enumerate(hypotheses(config, searcher, batch)) for each in n_best]
    inputs, input_lengths = (part[[row for row, _ in found]] for part in batch["data"])
    lengths = np.minimum([len(each.labels) + 1 for _, each in found], limit(input_lengths))
    targets = np.int32([np.pad(each.labels, (0, lengths.max() - len(each.labels))) for _, each in found])
    forced = {"data": (inputs, input_lengths), target: (targets, lengths)}
    log_probs = scorer.forward(forced, [layer], log=True)[layer].values

    result = {tag: [] for tag in tags}
    for (row, (score, labels)), length, path, values in zip(found, lengths, targets, log_probs, strict=True):
        result[tags[row]].append(Scored(labels, score, values[np.arange(length), path[:length]]))
    return result


def _trained(name, **overrides):
    config = config_of_checkpoint(load_config(CONFIGS / f"{name}.config", overrides))
    model = Model(config.network)
    model.set_params(trained_params(config))
    return config, model
