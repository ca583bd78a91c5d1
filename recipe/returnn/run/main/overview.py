"""What `boulder check` shows of a config."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from recipe.returnn.graph.parameters import Parameter
from recipe.returnn.network import Network
from recipe.returnn.run.config.options import Config, InferenceOptions


def overview(config: Config) -> Iterator[str]:
    """Lines with a table of the layers, and totals. With `get_network`, the table shows the last epoch's network."""
    options, stages = config.options, []
    if config.stage is not None and options.task == "train":
        epochs = range(1, (options.num_epochs or 1) + 1)
        stages = [list(same) for _, same in groupby(epochs, lambda epoch: config.at(epoch).network)]
        config = config.at(epochs[-1])
    network = config.network
    yield from _table(network)
    yield ""
    if len(stages) > 1:
        for first, *rest in stages:
            span = f"Epochs {first} to {rest[-1]}" if rest else f"Epoch {first}"
            yield f"{span}: {_count(config.at(first).network.params.values()):,} parameters"
    params = network.params.values()
    yield f"Parameters: {_count(params):,}, of which {_count(p for p in params if p.trainable):,} are trained"
    if network.losses and options.task in ("train", "eval"):
        yield f"Losses: {', '.join(network.losses)}"
    yield from (*config.notes, *network.notes)
    if type(options) is InferenceOptions:
        yield "The config serves inference only. To run the task 'search', set search_data and search_output_file."
    else:
        yield f"The config is ready for the task {options.task!r}. Its data files were not opened."


def _table(network: Network) -> Iterator[str]:
    owned = defaultdict(list)
    for param in network.params.values():
        owned[param.layer].append(param)
    rows = [("Layer", "Class", "Parameters", "Dims")]
    rows += [(f"data:{key}", "", "", str(input_type)) for key, input_type in network.inputs.items()]
    for path, (kind, layer_type) in network.layers().items():
        rows.append((path, kind, f"{_count(owned[path]):,}" if owned[path] else "", str(layer_type)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for path, kind, size, dims in rows:
        yield f"{path:<{widths[0]}}  {kind:<{widths[1]}}  {size:>{widths[2]}}  {dims}"


def _count(params: Iterable[Parameter]) -> int:
    return sum(math.prod(param.shape) for param in params)
