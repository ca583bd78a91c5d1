"""Starting the task of a config file, with its log."""

import logging
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from recipe.base.errors import ConfigError, NetworkError
from recipe.base.files import FilePath, writing
from recipe.returnn.run.compiling import choose_cache, compiles
from recipe.returnn.run.config.load import load_config
from recipe.returnn.run.config.options import Config, InferenceOptions, Options, TrainOptions
from recipe.returnn.run.cores import choose_kernels, share_cores
from recipe.returnn.run.runtime import choose_devices, prepare_environment, reporting_out_of_memory, start_tensorflow
from recipe.returnn.run.search.journal import Shard
from recipe.returnn.run.train.distribution.workers import Interrupted, Worker, terminate
from recipe.returnn.run.train.saving import complete_returnn_checkpoint, tidy_up
from recipe.returnn.run.weights import config_of_checkpoint, start_of_training, trained_params

if TYPE_CHECKING:
    from recipe.returnn.backend import Model

log = logging.getLogger(__name__)


def run(
    path: FilePath,
    load: Callable[[FilePath], Config] = load_config,
    *,
    profile: bool = False,
    shard: Shard | None = None,
) -> None:
    """Carries out the `task` of a config file, as `boulder run` does.

    An error in the config or its files raises a `BoulderError`. A training that is interrupted ends the process by
    SIGTERM, so that a manager resubmits it.

    Args:
        path: The config file.
        load: The function that executes and checks the file.
        profile: Time the layers on a few batches, in place of the task.
        shard: The part of its data that a search covers. By default it covers all.
    """
    prepare_environment()
    config = load(path)
    if type(config.options) is InferenceOptions:
        raise ConfigError(f"{path}: the task 'search' needs search_output_file")
    _check_dumps(config)
    choose_cache(config.options)
    trains = config.options.task == "train" and not profile
    worker = Worker.from_environment(config.options.num_replicas) if trains else Worker()
    with _logging_to(config.options, worker), reporting_out_of_memory(partial(_outside_batches, config)):
        log.info("Task %s of %s", config.options.task, os.fspath(path))
        # The tasks are imported late, so that whatever can fail without TensorFlow fails before it loads.
        try:
            if trains:
                _train(config, worker)
            else:
                _use_model(config, profile, shard)
        except Interrupted as interruption:
            log.warning("%s", interruption)
            terminate()


def _outside_batches(config: Config, of_gpu: bool) -> str:
    where = f"outside any batch, with a network of {_num_parameters(config):,} parameters"
    if of_gpu:
        return f"out of GPU memory {where}. Check with nvidia-smi that no other process uses the GPU."
    return f"out of memory {where}. Ask for more memory (mem_rqmt), or use a smaller network or dataset."


def _num_parameters(config: Config) -> int:
    return sum(math.prod(shape) for shape in config.network.param_shapes.values())


def _check_dumps(config: Config) -> None:
    for dump in config.network.dumps:
        if config.options.task not in ("eval", "forward"):
            raise NetworkError("hdf_dump writes only in the tasks eval and forward", dump.layer)
        if len(config.datasets) > 1 and not dump.per_dataset:
            raise NetworkError(f"{' and '.join(config.datasets)} would share one file. Set dump_per_run.", dump.layer)


def _train(config: Config[TrainOptions], worker: Worker) -> None:
    options, start = config.options, start_of_training(config)
    if worker.is_chief:
        tidy_up(options, start)
    if start.finished_epochs >= options.num_epochs:
        if worker.is_chief:
            complete_returnn_checkpoint(options, start)
        log.info("The training has finished already: num_epochs is %d. Raise it to go on.", options.num_epochs)
        return
    first, config = config.at(1), config.at(max(start.epoch, 1))
    _describe(config)
    choose_kernels(first)
    cores = share_cores(first)
    device_type = choose_devices(options.device, worker.replicas, worker.local_rank)
    from recipe.returnn.run.train.distribution.replicas import Replicas
    from recipe.returnn.run.train.loop import train

    replicas = Replicas.connect(worker, device_type, options.model, start.position)
    model = _model(config, start.params, cores)
    if worker.is_chief:
        complete_returnn_checkpoint(options, start)
    train(config, model, start, replicas)


def _use_model(config: Config, profile: bool, shard: Shard | None) -> None:
    if config.options.task == "train":
        start = start_of_training(config)
        config, params = config.at(max(start.epoch, 1)), start.params
    else:
        config = config_of_checkpoint(config)
        params = trained_params(config)
    _describe(config)
    if config.options.task != "search":  # whose loops have many small shapes
        choose_kernels(config)
    cores = 1 if profile else share_cores(config)
    start_tensorflow(config.options.device)
    if profile:
        from recipe.returnn.run.main.profile import profile as time_layers

        time_layers(config, _model(config, params, may_compile=False))  # XLA would fuse the ops of several layers.
        return
    from recipe.returnn.run.evaluate import evaluate
    from recipe.returnn.run.forward import forward
    from recipe.returnn.run.priors import compute_priors
    from recipe.returnn.run.search.recognition import search

    tasks: dict[str, Callable[[Config, Model], None]] = {
        "eval": evaluate,
        "forward": forward,
        "search": lambda config, model: search(config, model, shard),
        "compute_priors": compute_priors,
    }
    tasks[config.options.task](config, _model(config, params, cores))


def _describe(config: Config) -> None:
    log.info("The network has %s parameters", f"{_num_parameters(config):,}")
    for note in (*config.notes, *config.network.notes):
        log.info("%s", note)


def _model(config: Config, params: Mapping[str, np.ndarray], cores: int = 1, may_compile: bool = True) -> "Model":
    from recipe.returnn.backend import Model, devices

    options = config.options
    compiled = may_compile and compiles(options, devices.on_gpu())
    recompute = options.recompute if isinstance(options, TrainOptions) else ()
    model = Model(config.network, options.random_seed, options.precision, compiled, recompute=recompute)
    model.cores = cores
    model.set_params(params)
    return model


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextmanager
def _logging_to(options: Options, worker: Worker) -> Iterator[None]:
    """Sends the engine's log to standard output, and to the config's `log` files."""
    given = options.log_verbosity
    verbosity = max(given, default=3) if isinstance(given, list) else given
    files = [options.log] if isinstance(options.log, str) else options.log or []
    if not worker.is_chief:  # Only its warnings are logged, since the rest would repeat the chief's log.
        files, verbosity = [], verbosity if verbosity >= 5 else 0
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
