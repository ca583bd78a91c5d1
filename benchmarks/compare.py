"""Boulder against RETURNN and PyTorch, side by side. docs/performance.md has the method and the figures.

.venv/bin/python benchmarks/compare.py [--json FILE]
"""

import argparse
import ast
import json
import math
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.comparison import engines, tensorflow_tasks
from benchmarks.comparison.engines import Engine, Run
from benchmarks.comparison.nets import NETS
from benchmarks.comparison.workload import Workload, make_workload

# The number of sequences, and how many batches are warm-up.
CASES = {
    "blstm_ctc:train": (150, 2),
    "attention:train": (150, 2),
    "conformer_ctc:train": (500, 4),
    "attention:search": (70, 1),
}
LOSS_TOLERANCE = 1e-4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 100), metavar="N", help="3 by default")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="all cores by default")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    default = Path(__file__).with_name(".venv")
    parser.add_argument("--peers", type=Path, default=default, metavar="FOLDER", help="where the peers are installed")
    return parser.parse_args()


def contestants(workload: Workload, python: Path) -> list[Engine]:
    chosen = [engines.returnn(python), engines.boulder(), engines.boulder("Boulder in bfloat16", precision="bfloat16")]
    if workload.net != "conformer_ctc":
        if openblas := engines.returnn_on_openblas(python):
            chosen.append(openblas)
        else:
            print("RETURNN on OpenBLAS is left out. On Debian, install libopenblas0.")
    return [*chosen, engines.torch(python)] if workload.net.endswith("_ctc") else chosen


def confirm_same_loss(workload: Workload, weights: Path, python: Path, threads: int) -> dict[str, float]:
    """Also makes RETURNN compile its native ops, which must not count as start-up."""
    losses = {}
    for engine in contestants(workload, python):
        if not isinstance(engine, engines.Torch) and not engine.keys:
            losses[engine.name] = loss_in(ast.literal_eval(engine.run(workload, threads, weights).result))
    print(f"{workload.net}, loss on single sequences:", ", ".join(f"{name} {x:.6f}" for name, x in losses.items()))
    if not math.isclose(min(losses.values()), max(losses.values()), rel_tol=LOSS_TOLERANCE):
        sys.exit("The engines compute different losses, so there is nothing to compare.")
    return losses


def loss_in(scores: dict[str, Any]) -> float:
    """From an `eval_output_file`, which RETURNN nests by dataset and kind."""
    if "eval" in scores:
        return next(iter(scores["eval"]["score"].values()))
    return next(value for key, value in scores.items() if key.startswith("eval_score"))


def figures(name: str, workload: Workload, runs: list[Run], warm_up: int) -> dict[str, Any]:
    """The rate is of unpadded frames in training, and of sequences in search."""
    if wrong := {len(run.batch_ends) for run in runs} - {len(workload.batches)}:
        sys.exit(f"{name} made {wrong.pop()} batches of the data, and not {len(workload.batches)}.")
    timed = [workload.lengths[index].tolist() for batch in workload.batches[warm_up:] for index in batch]
    seconds = [run.batch_ends[-1] - run.batch_ends[warm_up - 1] for run in runs]
    is_training = workload.task == "train"
    rates = [(sum(frames for frames, _ in timed) if is_training else len(timed)) / time for time in seconds]
    # Two operations for a multiply-add, and two products in the backward pass for each one forward.
    flops = 6 * sum(NETS[workload.net].multiply_adds(*lengths) for lengths in timed) / median(seconds)
    return {
        "rate": median(rates),
        "rates": rates,
        "flops": flops if is_training else None,
        "seconds_to_first_step": median(run.batch_ends[0] for run in runs),
        "peak_bytes": median(run.peak_bytes for run in runs),
    }


def print_table(case: str, rows: dict[str, dict[str, Any]], peak_flops: float) -> None:
    unit, digits = ("frames/s", 0) if case.endswith("train") else ("sequences/s", 1)
    print(f"\n| {case} | {unit} | Range | Against RETURNN | Of the float32 peak | To first step | Peak memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, row in rows.items():
        low, rate, high = (f"{pick(row['rates']):,.{digits}f}" for pick in (min, median, max))
        share = f"{row['flops'] / peak_flops:.0%}" if row["flops"] else ""
        start, memory = f"{row['seconds_to_first_step']:.1f} s", f"{row['peak_bytes'] / 1e9:.2f} GB"
        print(f"| {name} | {rate} | {low} to {high} | {row['ratio']:.2f} | {share} | {start} | {memory} |", flush=True)


def compare(arguments: argparse.Namespace, folder: Path) -> dict[str, Any]:
    python, threads = engines.peer_python(arguments.peers), arguments.threads
    nets = list(dict.fromkeys(case.partition(":")[0] for case in arguments.cases))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tensorflow_tasks.start, (threads,)) as helper:
        for net in nets:
            helper.submit(tensorflow_tasks.write_weights, net, folder / net, never_end=False).result()
        helper.submit(tensorflow_tasks.write_weights, "attention", folder / "search", never_end=True).result()
        singles = {net: make_workload(net, "eval", 4, folder) for net in nets}
        losses = {net: confirm_same_loss(singles[net], folder / net, python, threads) for net in nets}
        peak_flops = helper.submit(tensorflow_tasks.peak_flops).result()
    print(f"Matrix products peak at {peak_flops / 1e9:.0f} GFLOP/s on {threads} threads.")

    cases = {}
    for case in arguments.cases:
        (net, task), (num_sequences, warm_up) = case.split(":"), CASES[case]
        workload, weights = make_workload(net, task, num_sequences, folder), folder / task if task == "search" else None
        chosen = contestants(workload, python)
        # In turn, so that a slow minute of the machine falls on all alike.
        rounds = [[engine.run(workload, threads, weights) for engine in chosen] for _ in range(arguments.runs)]
        by_engine = {engine.name: [runs[index] for runs in rounds] for index, engine in enumerate(chosen)}
        rows = {name: figures(name, workload, runs, warm_up) for name, runs in by_engine.items()}
        cases[case] = {name: row | {"ratio": row["rate"] / rows["RETURNN"]["rate"]} for name, row in rows.items()}
        print_table(case, cases[case], peak_flops)
    return {"threads": threads, "peak_flops": peak_flops, "losses": losses, "cases": cases}


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        results = compare(arguments, Path(folder))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
