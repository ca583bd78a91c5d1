"""Running one search many times, with other values for some of its constants."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from recipe.returnn.run.config.check import build_network
from recipe.returnn.run.config.options import Config, SearchOptions
from recipe.returnn.run.cores import share_cores
from recipe.returnn.run.runtime import start_tensorflow
from recipe.returnn.run.weights import trained_params


class Sweep:
    """The search of a config, in which some scalar `constant` layers are parameters, so that it is traced only once.

    Args:
        config: A search.
        names: The `constant` layers whose values will vary.
    """

    def __init__(self, config: Config[SearchOptions], names: Iterable[str]) -> None:
        options, params = config.options, trained_params(config)
        variable = {"class": "variable", "shape": [], "trainable": False, "param_name": "value"}
        network = build_network(replace(options, network=options.network | dict.fromkeys(names, variable)))
        self._config = replace(config, network=network)
        cores = share_cores(self._config)
        start_tensorflow(options.device)
        from recipe.returnn.backend import Model

        self._model = Model(network, seed=options.random_seed, precision=options.precision)
        self._model.cores = cores
        self._model.set_params(params)

    def search(self, values: Mapping[str, float]) -> str:
        """Searches with these values of the layers. Returns the output file, which the next search overwrites."""
        from recipe.returnn.run.search.recognition import search

        self._model.set_params({f"{name}/value": value for name, value in values.items()})
        search(self._config, self._model)
        return self._config.options.search_output_file
