"""Boulder beside RETURNN, PyTorch and another checkout of itself. docs/performance.md has the method and the figures.

.venv/bin/python benchmarks/compare.py [--cases CASE ...] [--engines ENGINE ...] [--runs N] [--baseline CHECKOUT]
"""

import argparse
import ast
import json
import math
import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.comparison import engines, tables, tensorflow_tasks
from benchmarks.comparison.engines import Engine, Run
from benchmarks.comparison.nets import NETS
from benchmarks.comparison.tables import Figures
from benchmarks.comparison.workload import Workload, make_workload

OURS = ("boulder", "one_core", "bfloat16", "baseline")
LOSS_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Case:
    """What is timed. `engines` and `runs` are its defaults, and `on_request` the further engines that can run it."""

    title: str
    sequences: int
    warm_up: int  # batches
    engines: tuple[str, ...]
    on_request: tuple[str, ...] = ()
    runs: int = 2
    unit: str = "frames/s"


CASES = {
    "blstm_ctc:train": Case("BLSTM CTC, training", 150, 2, (*OURS, "returnn", "torch"), ("returnn_openblas",)),
    "attention:train": Case("Attention, training", 150, 2, (*OURS, "returnn"), ("returnn_openblas",)),
    "conformer_ctc:train": Case("Conformer CTC, training", 500, 4, (*OURS, "returnn", "torch")),
    "wav2vec2_ctc:train": Case(
        "wav2vec2 CTC, training", 8, 1, ("boulder", "bfloat16", "torch"), ("one_core", "baseline"), 1, "samples/s"
    ),
    "attention:search": Case("Attention, search", 70, 1, (*OURS, "returnn"), ("returnn_openblas",), unit="sequences/s"),
}
ENGINES = (*OURS, "returnn", "returnn_openblas", "torch")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, help="by default, those that the docs show")
    parser.add_argument("--runs", type=int, choices=range(1, 100), metavar="N", help="2 by default, and 1 for wav2vec2")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another checkout of Boulder, with a .venv")
    available = len(os.sched_getaffinity(0))
    cores = range(1, available + 1)
    parser.add_argument("--threads", type=int, choices=cores, default=available, metavar="N", help="all by default")
    default = Path(__file__).with_name(".venv")
    parser.add_argument("--peers", type=Path, default=default, metavar="FOLDER", help="where the peers are installed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures")
    arguments = parser.parse_args()
    if arguments.baseline is None and "baseline" in (arguments.engines or ()):
        parser.error("the engine baseline needs --baseline")
    if arguments.baseline and not (arguments.baseline / ".venv/bin/python").exists():
        parser.error(f"{arguments.baseline} has no .venv. Run ./sis there once.")
    return arguments


def contestants(arguments: argparse.Namespace) -> dict[str, dict[str, Engine]]:
    """For each case that any of the chosen engines can run, those engines by their keys."""
    peers = cache(lambda: engines.peer_python(arguments.peers))
    makers: dict[str, Callable[[], Engine]] = {
        "boulder": lambda: engines.boulder("Boulder"),
        "one_core": lambda: engines.boulder("Boulder on one core", cores=1),
        "bfloat16": lambda: engines.boulder("Boulder in bfloat16", precision="bfloat16"),
        "baseline": lambda: engines.baseline(arguments.baseline),
        "returnn": lambda: engines.returnn(peers()),
        "returnn_openblas": lambda: engines.returnn_on_openblas(peers()),
        "torch": lambda: engines.torch(peers()),
    }
    chosen = {}
    for name in arguments.cases:
        case = CASES[name]
        wanted = set(arguments.engines or case.engines) - (set() if arguments.baseline else {"baseline"})
        if keys := [key for key in (*case.engines, *case.on_request) if key in wanted]:
            chosen[name] = {key: makers[key]() for key in keys}
    return chosen


def confirm_same_loss(workload: Workload, weights: Path, chosen: list[Engine], threads: int) -> None:
    """Also makes RETURNN compile its native ops, which must not count as start-up."""
    losses = {engine.name: loss_in(engine.run(workload, threads, weights).result) for engine in chosen}
    print(f"{workload.net}, loss on single sequences:", ", ".join(f"{name} {x:.6f}" for name, x in losses.items()))
    if not math.isclose(min(losses.values()), max(losses.values()), rel_tol=LOSS_TOLERANCE):
        sys.exit("The engines compute different losses, so there is nothing to compare.")


def loss_in(text: str) -> float:
    """From an `eval_output_file`, which RETURNN nests by dataset and kind."""
    scores = ast.literal_eval(text)
    if "eval" in scores:
        return next(iter(scores["eval"]["score"].values()))
    return next(value for key, value in scores.items() if key.startswith("eval_score"))


def prepare(chosen: dict[str, dict[str, Engine]], threads: int, folder: Path) -> float:
    """Writes the weights, checks RETURNN's losses against Boulder's, and returns the peak FLOP/s of matmuls."""
    returnns = {
        name.partition(":")[0]: peers
        for name, by_key in chosen.items()
        if (peers := [engine for key, engine in by_key.items() if key.startswith("returnn")])
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tensorflow_tasks.start, (threads,)) as helper:
        for net in returnns:
            helper.submit(tensorflow_tasks.write_weights, net, folder / net, never_end=False).result()
        helper.submit(tensorflow_tasks.write_weights, "attention", folder / "search", never_end=True).result()
        peak_flops = helper.submit(tensorflow_tasks.peak_flops).result()
    for net, peers in returnns.items():
        singles = make_workload(net, "eval", 4, folder)
        confirm_same_loss(singles, folder / net, [engines.boulder("Boulder"), *peers], threads)
    return peak_flops


def figures(engine: Engine, workload: Workload, runs: list[Run], warm_up: int, peak_flops: float) -> Figures:
    """The rate is of unpadded frames in training, and of sequences in search."""
    if wrong := {len(run.batch_ends) for run in runs} - {len(workload.batches)}:
        sys.exit(f"{engine.name} made {wrong.pop()} batches of the data, and not {len(workload.batches)}.")
    timed = [workload.lengths[index].tolist() for batch in workload.batches[warm_up:] for index in batch]
    seconds = [run.batch_ends[-1] - run.batch_ends[warm_up - 1] for run in runs]
    is_training = workload.task == "train"
    # Two operations for a multiply-add, and two products in the backward pass for each one forward.
    flops = 6 * sum(NETS[workload.net].multiply_adds(*lengths) for lengths in timed) / median(seconds)
    return Figures(
        name=engine.name,
        rates=[(sum(frames for frames, _ in timed) if is_training else len(timed)) / time for time in seconds],
        share_of_peak=flops / peak_flops if is_training else None,
        seconds_to_first_step=median(run.batch_ends[0] for run in runs),
        peak_bytes=median(run.peak_bytes for run in runs),
    )


def compare(arguments: argparse.Namespace, folder: Path) -> dict[str, Any]:
    chosen, threads = contestants(arguments), arguments.threads
    peak_flops = prepare(chosen, threads, folder)
    cpu = re.findall(r"^(?:model name|cpu family|model)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:3]
    print(f"The CPU's family, model and name: {', '.join(cpu)}.")
    print(f"On {threads} cores, matmuls peak at {peak_flops / 1e9:.0f} GFLOP/s.")

    results = {}
    for name, by_key in chosen.items():
        case, (net, task) = CASES[name], name.split(":")
        workload = make_workload(net, task, case.sequences, folder)
        weights, runs = folder / task if task == "search" else None, {key: list[Run]() for key in by_key}
        for _ in range(arguments.runs or case.runs):
            for key, engine in by_key.items():  # in turn, so that a slow minute of the machine falls on all alike
                runs[key].append(engine.run(workload, threads, weights))
        results[case.title] = rows = {
            key: figures(engine, workload, runs[key], case.warm_up, peak_flops * (engine.cores or threads) / threads)
            for key, engine in by_key.items()
        }
        print(tables.case_table(case.title, case.unit, (rows[key] for key in rows if key != "baseline")), flush=True)
    print(tables.ratio_table(results))
    if arguments.baseline:
        print(tables.baseline_table(results))
    return {"cpu": cpu, "threads": threads, "peak_flops": peak_flops, "cases": results}


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        results = compare(arguments, Path(folder))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2, default=asdict) + "\n")


if __name__ == "__main__":
    main()
