"""Thirty common operations on large f32 tensors, and one add of two small ones: foldspar against PyTorch.

The two take short turns, and a ratio is the median over the rounds. Both allocate their results. PyTorch's
C library is told to keep freed memory and to use huge pages, which spares it the page faults of each result.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import common

SIDE = 2048
TURN_SECONDS = 0.02
MEAN_GOAL, LEAST_GOAL, SMALL_GOAL = 1.2, 0.8, 10.0
SMALL, RANDOM = "small add", "randn"


def cases() -> dict[str, Callable[[], object]]:
    """PyTorch's side of each case, on the operands of `src/bin/ops.rs`."""
    import torch

    def scrambled(count: int, factor: int, bound: int) -> torch.Tensor:
        at = torch.arange(count)
        return (at * factor + at * at // 7) % bound

    with torch.inference_mode():
        a, b = ((scrambled(SIDE**2, factor, 8191) / 1024 - 3.5).reshape(SIDE, SIDE) for factor in (31, 57))
        positive, row, column, mask = b + 4, a[1].clone(), b[:, :1] + 4, a < b
        rows, picks = scrambled(SIDE, 13, SIDE), scrambled(SIDE**2, 13, SIDE).reshape(SIDE, SIDE)
        small = a[0, :16].clone()
    return {
        "add": lambda: a + b,
        "mul by a number": lambda: a * 1.5,
        "div": lambda: a / positive,
        "add a row": lambda: a + row,
        "mul by a column": lambda: a * column,
        "add transposed": lambda: a + b.t(),
        "contiguous of transposed": lambda: a.t().contiguous(),
        "less than": lambda: a < b,
        "where": lambda: torch.where(mask, a, b),
        "cast to bf16": a.bfloat16,
        "relu": a.relu,
        "sqrt": positive.sqrt,
        "exp": a.exp,
        "log": positive.log,
        "tanh": a.tanh,
        "sigmoid of transposed": lambda: a.t().sigmoid(),
        "gelu": lambda: torch.nn.functional.gelu(a),
        "pow": lambda: positive.pow(1.7),
        "sum": a.sum,
        "sum of each row": lambda: a.sum(1),
        "mean of each column": lambda: a.mean(0),
        "amax of transposed": lambda: a.t().amax(1),
        "argmax of each row": lambda: a.argmax(1),
        "softmax of each row": lambda: a.softmax(1),
        "softmax of each column": lambda: a.softmax(0),
        "log_softmax of each row": lambda: a.log_softmax(1),
        "cat": lambda: torch.cat([a, b], 1),
        "index_select": lambda: a.index_select(0, rows),
        "gather": lambda: a.gather(1, picks),
        RANDOM: lambda: torch.randn(SIDE, SIDE),
        SMALL: partial(torch.add, small, small),
    }


def serve() -> None:
    """Answers for PyTorch, in the form that `harness/src/ops.rs` describes. `list` asks for the cases."""
    import torch

    def checksum(result: object) -> float:
        values = torch.as_tensor(result).double().abs().flatten()
        return float((values * (torch.arange(len(values)) % 7 + 1)).sum())

    work = cases()
    with torch.inference_mode():
        for line in sys.stdin:
            seconds, _, name = line.strip().partition(" ")
            if seconds == "list":
                print(",".join(work), flush=True)
            elif seconds == "check":
                print(checksum(work[name]()), flush=True)
            else:
                print(common.time(float(seconds), work[name]), flush=True)


def measure(libraries: Sequence[common.Worker], name: str, rounds: int) -> tuple[float, float, float]:
    """The seconds of foldspar and of PyTorch, and the ratio of their speeds."""
    ours, theirs = (float(ask("check", name)) for ask in libraries)
    if not math.isclose(ours, theirs, rel_tol=1e-2 if name == RANDOM else 1e-6):
        raise SystemExit(f"foldspar and PyTorch disagree on {name}: {ours} and {theirs}")
    turns = [[float(ask(TURN_SECONDS, name)) for ask in libraries] for _ in range(rounds)]
    return median(a for a, _ in turns), median(b for _, b in turns), median(b / a for a, b in turns)


def compare(binary: Path, names: Sequence[str], threads: int, rounds: int) -> None:
    """Prints the table for one number of threads, and whether the goals are met."""
    peer = ["env", common.TUNED_GLIBC, sys.executable, __file__, "--serve"]
    with common.worker([binary], threads) as ours, common.worker(peer, threads) as theirs:
        figures = {name: measure([ours, theirs], name, rounds) for name in names or theirs("list").split(",")}
    small = figures.pop(SMALL, None)
    print(f"{threads} thread(s) of {common.processor()}\n")
    if figures:
        rows = [
            [name, f"{a * 1e3:.2f}", f"{b * 1e3:.2f}", f"{r:.2f}×"] for name, (a, b, r) in figures.items()
        ]
        common.print_table([f"{SIDE}×{SIDE} f32", "foldspar ms", "PyTorch ms", "speed"], rows)
        ratios = [ratio for _, _, ratio in figures.values()]
        mean, least = common.geometric_mean(ratios), min(ratios)
        print(
            f"Geometric mean {mean:.2f}× (goal {MEAN_GOAL}×), least {least:.2f}× (goal {LEAST_GOAL}×):",
            end=" ",
        )
        print(common.verdict(mean >= MEAN_GOAL and least >= LEAST_GOAL), end="\n\n")
    if small:
        print(f"An add of 16 elements takes {small[0] * 1e9:.0f} ns against {small[1] * 1e9:.0f},", end=" ")
        print(f"{small[2]:.1f}× (goal {SMALL_GOAL}×): {common.verdict(small[2] >= SMALL_GOAL)}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"such as 'exp' or '{SMALL}'; the default is all")
    parser.add_argument("--threads", type=int, nargs="+", default=common.THREADS)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    binary = common.build("ops")
    for threads in options.threads:
        compare(binary, options.cases, threads, options.rounds)


if __name__ == "__main__":
    main()
