"""Running one search again and again with other values for some of its constants."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from recipe.base.files import FilePath
from recipe.returnn.network import Network
from recipe.returnn.run.config.load import load_config
from recipe.returnn.run.runtime import prepare_environment, start_tensorflow
from recipe.returnn.run.weights import trained_params


def sweep(path: FilePath, names: Iterable[str], settings: Iterable[Mapping[str, float]]) -> Iterator[None]:
    """Carries out a config's search for each setting of the `constant` layers `names`, and yields after each.

    Those layers become parameters, so that the search is traced only once.
    """
    prepare_environment()
    config = load_config(path)
    options, params = config.options, trained_params(config)
    variable = {"class": "variable", "shape": [], "trainable": False, "param_name": "value"}
    network = Network(
        options.network | dict.fromkeys(names, variable),
        options.extern_data,
        target=options.target,
        behavior_version=options.behavior_version,
        optimize_move_layers_out=options.optimize_move_layers_out,
        search=config.network.searches,
        outputs=[options.search_output_layer],
    )
    start_tensorflow(options.device)
    from recipe.returnn.backend import Model
    from recipe.returnn.run.search.recognition import search

    model = Model(network, seed=options.random_seed, precision=options.precision)
    model.set_params(params)
    for setting in settings:
        model.set_params({f"{name}/value": value for name, value in setting.items()})
        search(replace(config, network=network), model)
        yield
