"""Scoring datasets, after an epoch or as the task "eval"."""

import logging
from collections.abc import Callable

from recipe.base.files import write_text
from recipe.returnn.backend import Model
from recipe.returnn.checkpoints.scores import Sums, format_scores
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.forward import write_dumps
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.steps import Steps

log = logging.getLogger(__name__)


def score_dataset(
    config: Config, steps: Steps, loader: Loader, epoch: int, after_batch: Callable[[], None] = lambda: None
) -> dict[str, float]:
    sums = Sums()
    for _, feed in steps.feeds(loader, loader.epoch_plan(epoch)):
        sums += steps.evaluate(feed)
        after_batch()
    warn_of_unaligned(sums, loader.name)
    return sums.scores(loader.name, exp=config.options.calculate_exp_loss)


def warn_of_unaligned(sums: Sums, what: str) -> None:
    for layer, count in sums.skipped.items():
        if count:
            log.warning("%s, layer %r: sequences with no alignment (too few frames): %d", what, layer, count)


def evaluate(config: Config, model: Model) -> None:
    """The task "eval"."""
    keys = config.network.required_inputs()
    steps = Steps(model, keys)
    scores: dict[str, float] = {}
    for name in config.datasets:
        with Loader(config, name, keys) as loader:
            scores |= score_dataset(config, steps, loader, epoch=1)
        write_dumps(config, model, name)
    log.info("%s", format_scores(scores))
    if config.options.eval_output_file is not None:
        write_text(config.options.eval_output_file, f"{scores!r}\n")
