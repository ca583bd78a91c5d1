"""The job that measures a language model's perplexity."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from recipe.base.errors import ConfigError
from recipe.base.literals import read_literal
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, for_inference, given
from recipe.workflow import tk


class PerplexityJob(ReturnnJob):
    """Computes `out_perplexity`: the exponential of a language model's mean loss for each label.

    Args:
        eval_data: A dataset dict.
        model_checkpoint: The parameters.
        returnn_config: The network, which must have exactly one loss. A training's config will do.
        device: "cpu" or "gpu". By default a GPU on a cluster.
        cpu_rqmt: Cores.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours for one attempt.
    """

    def __init__(
        self,
        eval_data: Mapping[str, Any],
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        device: Literal["cpu", "gpu"] | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        self.out_scores = self.output_path("scores")
        self.out_perplexity = self.output_var("perplexity")
        config = for_inference(returnn_config).updated(given(device=device))
        own_keys = {"task": "eval", "load": model_checkpoint, "eval": eval_data, "eval_output_file": self.out_scores}
        self._set_up(config, own_keys, cpu=cpu_rqmt, mem=mem_rqmt, time=time_rqmt)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        inputs = {"eval": parsed_args["eval_data"], "load": parsed_args["model_checkpoint"]}
        return super().hash({"returnn_config": for_inference(parsed_args["returnn_config"]).updated(inputs)})

    def run(self) -> None:
        super().run()
        scores = read_literal(self.out_scores.get_path())
        losses = [key for key in scores if key.startswith("eval_score") and not key.endswith(":exp")]
        if len(losses) != 1:
            raise ConfigError(f"a perplexity needs a network with one loss, but this one gives {', '.join(scores)}")
        self.out_perplexity.set(math.exp(scores[losses[0]]))
