"""DistilGPT-2, one token at a time after a prompt: against the memory's bandwidth, and against PyTorch eager.

A token reads every weight and the key-value cache once, so it moves the bytes that the model holds.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import common

BASELINE = [sys.executable, str(common.BENCHMARKS / "baselines" / "decode.py")]
SIZES = ["128", "128"]  # The prompt, and the tokens after it.
DTYPES = ("float32", "float16", "bfloat16")
SHARE_GOAL, HALF_GOAL = 0.85, 1.7


def exported(folder: Path, dtype: str) -> str:
    path = folder / f"distilgpt2_{dtype}.pt2"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([*BASELINE, dtype, *SIZES, path], check=True, stdout=sys.stderr)
    return str(path)


def measure(binary: Path, folder: Path, threads: int, rounds: int) -> list[list[object]]:
    with ExitStack() as stack:

        def start(*command: str | Path) -> common.Worker:
            worker = stack.enter_context(common.worker(command, threads))
            worker("seconds")
            return worker

        ours = {dtype: start(binary, exported(folder, dtype), *SIZES) for dtype in DTYPES}
        theirs = {dtype: start("env", common.TUNED_GLIBC, *BASELINE, dtype, *SIZES) for dtype in DTYPES}

        def turn(dtype: str) -> tuple[float, float, float]:
            ask = ours[dtype]
            return float(ask("seconds")), float(ask("bandwidth")), float(theirs[dtype]("seconds"))

        turns = [{dtype: turn(dtype) for dtype in DTYPES} for _ in range(rounds)]
        sizes = {dtype: float(ask("bytes")) for dtype, ask in ours.items()}
    rows: list[list[object]] = []
    for dtype in DTYPES:
        seconds, bandwidths, peer = zip(*(each[dtype] for each in turns), strict=True)
        share = median(sizes[dtype] / time / most for time, most in zip(seconds, bandwidths, strict=True))
        gain = median(each["float32"][0] / each[dtype][0] for each in turns)
        speed = median(other / time for time, other in zip(seconds, peer, strict=True))
        spread = common.spread([time * 1e3 for time in seconds], "{:.1f}")
        is_met = share >= SHARE_GOAL if dtype == "float32" else gain >= HALF_GOAL
        figures = [f"{median(bandwidths) / 1e9:.0f}", f"{share:.0%}", f"{gain:.2f}×", f"{speed:.2f}×"]
        rows.append([dtype, threads, spread, *figures, common.verdict(is_met)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=common.BENCHMARKS / "target" / "models")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    binary = common.build("decode")
    rows = [
        row
        for threads in common.THREADS
        for row in measure(binary, arguments.folder, threads, arguments.rounds)
    ]
    print(f"DistilGPT-2 on {common.processor()}\n")
    header = ["type", "threads", "ms a token", "bandwidth, GB/s", "of that", "vs f32", "vs PyTorch", "goal"]
    common.print_table(header, rows)
    print(
        f"The goals are {SHARE_GOAL:.0%} of the bandwidth in f32, and {HALF_GOAL}× that speed in a half type."
    )


if __name__ == "__main__":
    main()
