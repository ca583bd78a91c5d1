"""Running a config: `boulder run`."""

import logging
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from recipe.returnn.config.load import load_config
from recipe.returnn.config.options import Config, Options
from recipe.returnn.data.files import FilePath, writing
from recipe.returnn.training.runtime import prepare_environment, start_tensorflow
from recipe.returnn.training.weights import config_of_checkpoint, start_of_training, trained_params

if TYPE_CHECKING:
    from recipe.returnn.backend import Model

__all__ = ["run"]

log = logging.getLogger(__name__)


def run(path: FilePath) -> None:
    """Carries out the `task` of a config file. Mistakes in the config or its files raise a `BoulderError`."""
    prepare_environment()
    config = load_config(path)
    with _logging_to(config.options):
        log.info("Task %s of %s", config.options.task, os.fspath(path))
        _run_task(config)


def _run_task(config: Config) -> None:
    # The tasks are imported late, so that whatever can fail without TensorFlow fails before it loads.
    if config.options.task == "train":
        start = start_of_training(config)
        config = config.at(max(start.epoch, 1))
        model = _build_model(config, start.params)
        from recipe.returnn.training.loop import train

        train(config, model, start)
    else:
        config = config_of_checkpoint(config)
        model = _build_model(config, trained_params(config))
        from recipe.returnn.search.forward import forward
        from recipe.returnn.search.recognition import search
        from recipe.returnn.training.evaluation import evaluate

        {"eval": evaluate, "forward": forward, "search": search}[config.options.task](config, model)


def _build_model(config: Config, params: Mapping[str, np.ndarray]) -> "Model":
    sizes = [math.prod(shape) for shape in config.network.param_shapes.values()]
    log.info("The network has %s parameters", f"{sum(sizes):,}")
    for note in (*config.notes, *config.network.notes):
        log.info("%s", note)
    start_tensorflow(config.options.device)
    from recipe.returnn.backend import Model

    model = Model(config.network, seed=config.options.random_seed, precision=config.options.precision)
    model.set_params(params)
    return model


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextmanager
def _logging_to(options: Options) -> Iterator[None]:
    """Sends the engine's log to standard output, and to the config's `log` files."""
    given = options.log_verbosity
    verbosity = max(given, default=3) if isinstance(given, list) else given
    files = [options.log] if isinstance(options.log, str) else options.log or []
    logger = logging.getLogger("recipe.returnn")
    with ExitStack() as stack:
        handlers: list[logging.Handler] = [logging.StreamHandler(sys.stdout)]
        for file in files:
            if file != "stdout":
                with writing(file):
                    Path(file).parent.mkdir(parents=True, exist_ok=True)
                    handlers.append(logging.FileHandler(file, encoding="utf-8"))
                stack.callback(handlers[-1].close)
        for handler in handlers:
            handler.setFormatter(_Formatter())
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        stack.callback(setattr, logger, "propagate", logger.propagate)
        logger.setLevel(logging.WARNING if verbosity < 2 else logging.INFO if verbosity < 5 else logging.DEBUG)
        logger.propagate = False
        yield
