"""The Python package against PyTorch: exchange, small operations, Fold, `torch.compile`, and its import."""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import numpy
import torch
from models import BASELINES, MODELS

ROUNDS = 15
SMALL_OPS = ["x + y", "x * 2", "x.exp()", "x.sum()", "x.sum(1)", "x @ y", "lib.add(x, y)", "lib.cat([x, y])"]
SMALL_OPS += ["x.add_(1)", "x[1]", "x[:, 1:]", "x.view(-1)", "x.t()", "lib.zeros(4, 4)", "x + w"]
FOLD_GOALS = {"torchfold": 1.5, "hand": 0.9}


def in_turns(statement: str, names: list[dict[str, Any]]) -> list[float]:
    """The median nanoseconds of `statement` with each set of names."""
    timers = [timeit.Timer(statement, globals=each) for each in names]
    rounds = [[timer.timeit(2000) / 2000 * 1e9 for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def exchange() -> None:
    foldspar, rows, is_met = importlib.import_module("foldspar"), [], True
    for size in 4, 64_000_000:
        cases = {
            "from NumPy": [(lib, numpy.zeros(size, numpy.uint8)) for lib in (foldspar, torch)],
            "from PyTorch": [(lib, torch.zeros(size, dtype=torch.uint8)) for lib in (foldspar, torch)],
            "to PyTorch": [(torch, lib.zeros(size, dtype=lib.uint8)) for lib in (foldspar, torch)],
        }
        for name, sides in cases.items():
            ours, theirs = in_turns("lib.from_dlpack(x)", [{"lib": lib, "x": x} for lib, x in sides])
            is_met &= ours <= theirs
            rows.append([name, f"{size:,}", f"{ours:.0f}", f"{theirs:.0f}"])
    common.print_table(["exchange", "bytes", "foldspar, ns", "PyTorch, ns"], rows)
    print(f"no slower than torch.from_dlpack: {common.verdict(is_met)}")

    def resident() -> int:
        with open("/proc/self/statm") as figures:
            return int(figures.read().split()[1]) * resource.getpagesize()

    x, before = torch.ones(1000), resident()
    for _ in range(1_000_000):
        x = torch.from_dlpack(foldspar.from_dlpack(x))
    growth = resident() - before
    print(f"1,000,000 round trips add {growth} resident bytes: {common.verdict(growth < 1e6)}\n")


def ops() -> None:
    names = [
        {"lib": lib, "x": lib.ones(4, 4), "y": lib.ones(4, 4), "w": lib.ones(4, 4, requires_grad=True)}
        for lib in (importlib.import_module("foldspar"), torch)
    ]
    times = {statement: in_turns(statement, names) for statement in SMALL_OPS}
    rows = [[f"`{name}`", f"{a:.0f}", f"{b:.0f}", f"{b / a:.1f}×"] for name, (a, b) in times.items()]
    mean = common.geometric_mean(theirs / ours for ours, theirs in times.values())
    common.print_table(["on 4 × 4 floats", "foldspar, ns", "PyTorch, ns", "speed"], rows)
    print(f"2× PyTorch, with a geometric mean of {mean:.2f}×: {common.verdict(mean >= 2)}\n")


def fold(runs: int, trees: int) -> None:
    def speed(mode: str, threads: int) -> float:
        with tempfile.TemporaryDirectory() as sst:
            # Evaluation is not timed, so one tree will do for it.
            Path(sst, "train.txt").symlink_to((common.DATA / "sst" / "train.txt").resolve())
            Path(sst, "dev.txt").write_text("(2 word)")
            command = [sys.executable, str(BASELINES / "tree_lstm.py"), f"--sst={sst}", f"--trees={trees}"]
            output = subprocess.check_output([*command, f"--mode={mode}", f"--threads={threads}"])
        return json.loads(output.splitlines()[-1])["trees_per_second"]

    rows, is_met = [], True
    for threads in common.THREADS:
        rounds = [[speed(mode, threads) for mode in ("foldspar", *FOLD_GOALS)] for _ in range(runs)]
        ours, *peers = map(statistics.median, zip(*rounds, strict=True))
        is_met &= all(ours / peer >= goal for peer, goal in zip(peers, FOLD_GOALS.values(), strict=True))
        rows.append([threads, f"{ours:.0f}", *(f"{peer:.0f} ({ours / peer:.2f}×)" for peer in peers)])
    common.print_table(["threads", "foldspar.fold, trees/s", "torchfold", "batched by hand"], rows)
    print(f"1.5× torchfold and 0.9× batching by hand: {common.verdict(is_met)}\n")


def compiling(models: list[str], for_inductor: list[str], threads: int) -> None:
    def run(name: str, backend: str) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, str(BASELINES / "compile_model.py"), name, backend]
            return common.run(["env", f"TORCHINDUCTOR_CACHE_DIR={cache}", *command], threads)

    rows, is_close, is_quick = [], True, True
    for name in models:
        ours = run(name, "foldspar")
        inductor = run(name, "inductor")["first"] if name in for_inductor else None
        is_close &= ours["against the file"] <= 1.05
        is_quick &= inductor is None or ours["first"] <= inductor / 5
        warm = [f"{ours['warm'] * 1e3:.1f}", f"{ours['against the file']:.2f}×"]
        first = [f"{ours['first']:.1f}", "" if inductor is None else f"{inductor:.1f}"]
        rows.append([name, f"{ours['error']:.0e}", *warm, *first])
    common.print_table(["model", "error", "ms", "of the .pt2's time", "first call, s", "Inductor's"], rows)
    print(f"within 5% of the .pt2 file: {common.verdict(is_close)}")
    if compared := [name for name in models if name in for_inductor]:
        print(
            f"first call in a fifth of Inductor's time, for {', '.join(compared)}: {common.verdict(is_quick)}"
        )
    print()


def importing() -> None:
    program = "import time; start = time.perf_counter(); import foldspar; print(time.perf_counter() - start)"
    times = (float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(ROUNDS))
    seconds = statistics.median(times)
    print(f"import foldspar takes {seconds * 1e3:.0f} ms, of at most 50: {common.verdict(seconds < 0.05)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="of exchange, ops, fold, compiling and importing; all by default"
    )
    parser.add_argument("--runs", type=int, default=3, help="of each Tree-LSTM")
    parser.add_argument("--trees", type=int, default=1000, help="that each Tree-LSTM trains on")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--threads", type=int, default=max(common.THREADS), help="of the compiled models")
    inductor_help = "the models that Inductor compiles too, which takes up to minutes for each"
    parser.add_argument(
        "--inductor", nargs="*", choices=MODELS, default=["squeezenet1_1"], help=inductor_help
    )
    parser.add_argument("--installed", action="store_true", help="time the package as it is, with no build")
    args = parser.parse_args()
    parts: dict[str, Callable[[], None]] = {
        "exchange": exchange,
        "ops": ops,
        "fold": functools.partial(fold, args.runs, args.trees),
        "compiling": functools.partial(compiling, args.models, args.inductor, args.threads),
        "importing": importing,
    }
    names = args.parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}")
    if "fold" in names and not (common.DATA / "sst" / "train.txt").exists():
        sys.exit(f"{common.DATA} holds no sst/train.txt; set FOLDSPAR_DATA to a folder with the treebank")
    if not args.installed:
        common.install_package()
    print(f"The Python package on {common.processor()}\n")
    for name in names:
        parts[name]()
        sys.stdout.flush()


if __name__ == "__main__":
    main()
