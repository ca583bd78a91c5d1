"""Whether a task compiles, and where its compilations are kept. Nothing here imports TensorFlow."""

import os
import shlex

from recipe.returnn.run.config.options import CompilingOptions, Options

# Compilations are machine code, so they are never taken from beside a model that the task only reads.
_RESULT_KEYS = {"train": "model", "eval": "eval_output_file", "forward": "output_file", "compute_priors": "output_file"}


def compiles(options: Options, on_gpu: bool) -> bool:
    """Whether the task runs through XLA. By default it does on a GPU, if buckets keep the number of shapes small."""
    if not isinstance(options, CompilingOptions):
        return False
    return on_gpu and options.batch_buckets is not None if options.compile is None else options.compile


def choose_cache(options: Options) -> None:
    """Has TensorFlow keep compilations beside the task's result. Call it before TensorFlow starts."""
    if compiles(options, on_gpu=True) and (result := getattr(options, _RESULT_KEYS[options.task])):
        folder = shlex.quote(os.path.abspath(f"{result}.compilations"))
        flags = os.environ.get("TF_XLA_FLAGS", "")
        if "--tf_xla_persistent_cache_directory" not in flags:
            os.environ["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory={folder} {flags}".strip()
