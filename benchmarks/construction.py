"""How long it takes to check a loop of many layers, at Python's default recursion limit.

.venv/bin/python benchmarks/construction.py
"""

import gc
from statistics import median
from time import perf_counter
from typing import Any

from recipe.returnn import Network

EXTERN_DATA = {"data": {"dim": 8}}
RUNS = 7


def loop_of(size: int) -> dict[str, Any]:
    """One cycle through all the layers, which is the most work for the inference of types and for the pass."""
    sources = [["data:source", "prev:output"], *([f"layer{number}"] for number in range(size - 1))]
    names = [*(f"layer{number}" for number in range(size - 1)), "output"]
    unit = {
        name: {"class": "linear", "from": source, "n_out": 8, "activation": "tanh"}
        for name, source in zip(names, sources, strict=True)
    }
    return {"output": {"class": "rec", "from": "data", "unit": unit}}


def seconds_to_check(net_dict: dict[str, Any]) -> float:
    gc.collect()  # the graph of the run before
    start = perf_counter()
    Network(net_dict, EXTERN_DATA)
    return perf_counter() - start


def main() -> None:
    nets = {size: loop_of(size) for size in (1_000, 10_000)}
    runs = [{size: seconds_to_check(net) for size, net in nets.items()} for _ in range(RUNS)]
    medians = {size: median(run[size] for run in runs) for size in nets}
    for size in nets:
        fastest, slowest = (pick(run[size] for run in runs) for pick in (min, max))
        print(f"{size:>6} layers: median {medians[size]:.3f} s of {RUNS} runs, from {fastest:.3f} to {slowest:.3f}")
    print(f"ratio {medians[10_000] / medians[1_000]:.1f}")


if __name__ == "__main__":
    main()
