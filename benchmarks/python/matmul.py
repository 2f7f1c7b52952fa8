"""f32 matrix products: foldspar against gemm, rten-gemm, matrixmultiply, NumPy and PyTorch.

A shared machine changes speed from one moment to the next, so the libraries take short turns, and a ratio
is the median over the rounds. Each runs in a process that is stopped between its turns, so that the polling
threads of one cannot slow another.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import common

RUST = ("foldspar", "gemm", "rten-gemm", "matrixmultiply")
PYTHON = ("NumPy", "PyTorch")
LIBRARIES = RUST + PYTHON
# A stopped process's threads may resume on one core, and the system takes milliseconds to part them.
TURN_SECONDS, THREADED_TURN_SECONDS = 0.003, 0.03
MEAN_GOAL, LEAST_GOAL = 1.0, 0.85


class Case(NamedTuple):
    """An m by k matrix times a k by n one. `layouts` is `n` or `t` for each: plain or transposed."""

    m: int
    k: int
    n: int
    layouts: str = "nn"

    def __str__(self) -> str:
        return f"{self.m}×{self.k}×{self.n} {self.layouts}"


CASES = [
    *(Case(size, size, size) for size in (64, 128, 256, 512, 1024, 2048)),
    *(Case(512, 512, 512, layouts) for layouts in ("nt", "tn", "tt")),
    *(Case(rows, 1024, 1024, layouts) for layouts in ("nn", "nt") for rows in (1, 2, 4, 8, 16, 32)),
    *(Case(rows, 300, 750, "nt") for rows in (1, 8, 32)),
    *(Case(rows, 750, 300) for rows in (1, 8, 32)),
    Case(750, 450, 300, "tn"),
    Case(1024, 1024, 1),
    Case(1024, 1024, 8),
    Case(1024, 8, 1024),
]
PEAK_CASE, PEAK_GOAL = Case(1024, 1024, 1024), 0.92


def serve() -> None:
    """Answers requests for the Python peers, in the form that `src/bin/matmul.rs` describes."""
    import numpy
    import torch

    def operand(rows: int, columns: int, layout: str) -> torch.Tensor:
        return torch.rand(columns, rows).t() if layout == "t" else torch.rand(rows, columns)

    for line in sys.stdin:
        library, m, k, n, layouts, seconds = line.split()
        a, b = operand(int(m), int(k), layouts[0]), operand(int(k), int(n), layouts[1])
        out = torch.empty(int(m), int(n))
        work: Callable[[], object] = partial(torch.mm, a, b, out=out)
        if library == "NumPy":
            # It borrows PyTorch's memory, which is aligned better than its own.
            work = partial(numpy.dot, a.numpy(), b.numpy(), out=out.numpy())
        with torch.inference_mode():
            print(common.time(float(seconds), work), flush=True)


@contextmanager
def worker(command: Sequence[str | Path], threads: int) -> Iterator[Callable[[str, Case], float]]:
    """Starts `command`, and gives a function that has it time one library on one case."""
    seconds = TURN_SECONDS if threads == 1 else THREADED_TURN_SECONDS
    with common.worker(command, threads) as ask:
        yield lambda library, case: float(ask(library, *case, seconds))


def share_of_peak(binary: Path, threads: int, rounds: int) -> None:
    """Prints how near the product of `PEAK_CASE` comes to the peak that is measured just before it."""
    flops = 2 * PEAK_CASE.m * PEAK_CASE.k * PEAK_CASE.n
    with worker([binary], threads) as ask:
        shares = [flops / ask("peak", PEAK_CASE) / ask("foldspar", PEAK_CASE) for _ in range(3 * rounds)]
    figures = f"{PEAK_CASE} runs at {common.spread(shares, '{:.1%}')} of the peak (goal {PEAK_GOAL:.0%})"
    print(f"{figures}: {common.verdict(median(shares) >= PEAK_GOAL)}", end="\n\n", flush=True)


def compare(binary: Path, cases: Sequence[Case], threads: int, rounds: int) -> None:
    """Prints the table for one number of threads, and whether the goal is met."""
    speeds: dict[Case, dict[str, list[float]]] = {case: {name: [] for name in LIBRARIES} for case in cases}
    peak = 0.0
    with ExitStack() as stack:
        commands: dict[str, list[str | Path]] = {name: [binary] for name in RUST}
        commands |= {name: [sys.executable, __file__, "--serve"] for name in PYTHON}
        ask = {name: stack.enter_context(worker(command, threads)) for name, command in commands.items()}
        for name in LIBRARIES:
            ask[name](name, CASES[0])
        for case in cases:
            peak = max(peak, ask["foldspar"]("peak", case) / 1e9)
            # A long product evens out the noise by itself.
            for name in LIBRARIES * (min(rounds, 7) if case.m * case.k * case.n > 10**9 else rounds):
                speeds[case][name].append(2e-9 * case.m * case.k * case.n / ask[name](name, case))

    rows, ratios = [], []
    for case, by_library in speeds.items():
        ours, *peers = by_library.values()
        ratios.append(min(median(a / b for a, b in zip(ours, peer, strict=True)) for peer in peers))
        medians = (f"{median(values):.0f}" for values in by_library.values())
        rows.append([case, *medians, f"{median(ours) / peak:.0%}", f"{ratios[-1]:.2f}×"])
    print(f"GFLOP/s on {threads} thread(s) of {common.processor()}; the peak is {peak:.0f}.\n")
    common.print_table(["m×k×n", *LIBRARIES, "of peak", "vs fastest"], rows)
    mean, least = common.geometric_mean(ratios), min(ratios)
    is_met = mean >= MEAN_GOAL and least >= LEAST_GOAL
    figures = f"Geometric mean {mean:.2f}× (goal {MEAN_GOAL}×), least {least:.2f}× (goal {LEAST_GOAL}×)"
    print(f"{figures}: {common.verdict(is_met)}", end="\n\n", flush=True)


def parse_case(text: str) -> Case:
    m, k, n, layouts = text.split(",")
    return Case(int(m), int(k), int(n), layouts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=parse_case, default=CASES, help="such as 8,300,750,nt")
    parser.add_argument("--threads", type=int, nargs="+", default=common.THREADS)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    binary = common.build("matmul", features="peers")
    for threads in options.threads:
        compare(binary, options.cases, threads, options.rounds)
        if PEAK_CASE in options.cases:
            share_of_peak(binary, threads, options.rounds)


if __name__ == "__main__":
    main()
