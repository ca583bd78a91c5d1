"""Picking the scales of a search, such as a language model's, on a dev set."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any, Literal

from recipe.base.errors import ConfigError, DataError, near_match
from recipe.base.files import FilePath, read_text, write_text
from recipe.returnn.run.config.load import load_config
from recipe.returnn.run.runtime import prepare_environment
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, for_inference, given, require_config
from recipe.workflow import tk

MAX_SETTINGS = 1000


class ScaleGrid:
    """What all jobs share that try each combination of some scales, and keep the one with the fewest errors."""

    manifest: tk.Path
    candidates: dict[str, list[float]]
    out_scales: dict[str, tk.Variable]
    out_table: tk.Path

    def _pick(self, search: Callable[[dict[str, float]], FilePath]) -> None:
        """`search` writes the hypotheses for a combination, and gives their file."""
        from recipe.speech.scoring.score import score

        settings = [dict(zip(self.candidates, values, strict=True)) for values in product(*self.candidates.values())]
        # The table grows row by row, so that an interrupted job goes on where it was.
        rows = self._rows()
        for setting in settings[len(rows) :]:
            result = score(search(setting), self.manifest.get_path(), "alignments.txt")
            rows.append({"scales": setting, "wer": result.words.error_rate, "cer": result.characters.error_rate})
            print(f"{setting}: WER {result.words.error_rate:.2f} %", flush=True)
            write_text(self.out_table.get_path(), json.dumps(rows, indent=2) + "\n", checksum=True)
        for name, value in min(rows, key=lambda row: (row["wer"], row["cer"]))["scales"].items():
            self.out_scales[name].set(value)

    def completed_fraction(self) -> float:
        """A manager resubmits for as long as this grows."""
        try:
            return len(self._rows()) / math.prod(map(len, self.candidates.values()))
        except DataError:  # The task reports that. A display must not stop the manager.
            return 0.0

    def _rows(self) -> list[dict[str, Any]]:
        table = self.out_table.get_path()
        return list(json.loads(read_text(table))) if os.path.exists(table) else []


class PickScalesJob(ScaleGrid, ReturnnJob):
    """A grid search: finds the values of scalar `constant` layers that give the lowest word error rate.

    A tie goes to the lowest character error rate, and then to the earlier values.

    Args:
        search_data: A dataset dict, usually of the dev set.
        manifest: The transcripts of that data.
        model_checkpoint: The parameters.
        returnn_config: The search's config.
        candidates: For each `constant` layer, the values to try. Every combination is searched.
        device: "cpu" or "gpu". By default a GPU on a cluster.
        cpu_rqmt: Cores.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours for one attempt.

    Attributes:
        out_scales: The best value for each layer. Pass it to `with_scales`.
        out_table: A JSON list with the error rates of each combination.

    Example:
        picked = PickScalesJob(dev_data, dev_manifest, checkpoint, config, {"lm_scale": [0.0, 0.2, 0.4]})
        tuned = with_scales(config, picked.out_scales)
    """

    def __init__(
        self,
        search_data: Mapping[str, Any],
        manifest: tk.Path,
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        candidates: Mapping[str, Sequence[float]],
        *,
        device: Literal["cpu", "gpu"] | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        self.manifest = manifest
        self.candidates = checked_candidates(candidates)
        self.out_scales = {name: self.output_var(f"scale.{name}") for name in self.candidates}
        self.out_table = self.output_path("table.json")
        own_keys = {
            "task": "search",
            "load": model_checkpoint,
            "search_data": search_data,
            "search_output_file": "search_out",
            "search_output_file_format": "py",
        }
        config = _with_first_values(returnn_config, candidates).updated(given(device=device))
        self._set_up(config, own_keys, cpu=cpu_rqmt, mem=mem_rqmt, time=time_rqmt)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        inputs = {"search_data": parsed_args["search_data"], "load": parsed_args["model_checkpoint"]}
        config = _with_first_values(parsed_args["returnn_config"], parsed_args["candidates"]).updated(inputs)
        candidates = checked_candidates(parsed_args["candidates"])
        return super().hash({"returnn_config": config, "manifest": parsed_args["manifest"], "candidates": candidates})

    def run(self) -> None:
        from recipe.returnn.run.search.sweep import Sweep

        prepare_environment()
        self._pick(Sweep(load_config(self._config_file()), self.candidates).search)


def with_scales(returnn_config: ReturnnConfig, scales: Mapping[str, object]) -> ReturnnConfig:
    """A copy of a config in which scalar `constant` layers have other values.

    Args:
        returnn_config: The config.
        scales: A number or a variable for each layer, such as a `PickScalesJob`'s `out_scales`.
    """
    returnn_config = require_config(returnn_config)
    network = dict(returnn_config.get("network", {}))
    constants = [name for name, layer in network.items() if layer.get("class") == "constant" and not layer.get("shape")]
    for name, value in scales.items():
        if name not in constants:
            raise ConfigError(f"the network has no scalar 'constant' layer {name!r}.{near_match(name, constants)}")
        network[name] = {**network[name], "value": value, "dtype": "float32"}
    return returnn_config.updated({"network": network})


def _with_first_values(returnn_config: ReturnnConfig, candidates: Mapping[str, Sequence[float]]) -> ReturnnConfig:
    """The config with each scale at its first candidate, so that the config's own values don't change the id."""
    return with_scales(
        for_inference(returnn_config), {name: xs[0] for name, xs in checked_candidates(candidates).items()}
    )


def checked_candidates(candidates: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
    for name, values in candidates.items():
        is_list = isinstance(values, Sequence) and len(values) > 0
        if not is_list or not all(isinstance(value, Real) and math.isfinite(value) for value in values):
            raise ConfigError(f"the candidates for {name!r} must be a list of numbers, not {values!r}")
    if not candidates or math.prod(map(len, candidates.values())) > MAX_SETTINGS:
        raise ConfigError(f"candidates must name a scale, and make at most {MAX_SETTINGS} combinations")
    return {name: [float(value) for value in candidates[name]] for name in sorted(candidates)}
