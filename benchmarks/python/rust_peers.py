"""foldspar against other Rust libraries: candle and burn on the cases of `ops` and `cnn`, rten on `models`.

The peers are the binaries of `benchmarks/peers`. Unlike foldspar, they are built for this processor and get a
tuned glibc. The libraries take turns, and a speed is the median, over the rounds, of how many times as fast
foldspar is.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

import cnn
import common
import models
import ops

TENSOR_PEERS = ("candle", "burn")
# candle's sum of a whole operand is off by 1e-4, from rounding in f32.
CHECKSUM_TOLERANCES = {"sum": 1e-3, ops.RANDOM: 1e-2}
CNN_SECONDS = 0.15

Timer = Callable[[], float]


@dataclass
class Row:
    name: str
    # Of foldspar, and of each peer that can run the case.
    seconds: dict[str, float]
    speeds: dict[str, float]
    # For each other peer, what it lacks.
    lacks: dict[str, str]


our_binary = cache(common.build)


@cache
def peer_binary(name: str) -> Path:
    native = "--config=build.rustflags=['-Ctarget-cpu=native']"
    return common.build_in(common.BENCHMARKS / "peers", "--bin", name, native)


@contextmanager
def started(names: Sequence[str], words: Sequence[str], threads: int) -> Iterator[dict[str, common.Worker]]:
    """Starts each of those peers with `words` as its arguments."""
    binaries = {name: peer_binary(name) for name in names}
    # rten allocates on its pool's threads, whose own arenas would give memory back after each run.
    glibc = {name: common.TUNED_GLIBC + ":glibc.malloc.arena_max=1" * (name == "rten") for name in names}
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(common.worker(["env", glibc[name], binary, *words], threads))
            for name, binary in binaries.items()
        }


def check(name: str, answers: Mapping[str, str], is_right: Callable[[float], bool]) -> dict[str, str]:
    """Stops at a library whose answer to a check is wrong. Returns the answers that tell of a lack."""
    lacks = {library: answer for library, answer in answers.items() if answer.startswith("lacks ")}
    for library, answer in answers.items():
        if library not in lacks and not is_right(float(answer)):
            raise SystemExit(f"{library} fails the check of {name}, with {answer}")
    return lacks


def measure(name: str, ours: Timer, peers: Mapping[str, Timer], lacks: dict[str, str], rounds: int) -> Row:
    print(name, file=sys.stderr)
    able = {peer: timer for peer, timer in peers.items() if peer not in lacks}
    timers = {"foldspar": ours} | able
    turns = [{library: timer() for library, timer in timers.items()} for _ in range(rounds)]
    seconds = {library: median(turn[library] for turn in turns) for library in timers}
    speeds = {peer: median(turn[peer] / turn["foldspar"] for turn in turns) for peer in able}
    return Row(name, seconds, speeds, lacks)


def op_rows(threads: int, options: argparse.Namespace) -> Iterator[Row]:
    def turn(ask: common.Worker, name: str) -> float:
        return float(ask(ops.TURN_SECONDS, name))

    with (
        common.worker([our_binary("ops")], threads) as ours,
        started(TENSOR_PEERS, ["ops"], threads) as peers,
    ):
        for name in ops.cases():
            tolerance = CHECKSUM_TOLERANCES.get(name, 1e-6)
            agrees = partial(math.isclose, float(ours("check", name)), rel_tol=tolerance)
            lacks = check(name, {peer: ask("check", name) for peer, ask in peers.items()}, agrees)
            timers = {peer: partial(turn, ask, name) for peer, ask in peers.items()}
            yield measure(name, partial(turn, ours, name), timers, lacks, options.rounds)


def measure_runs(
    name: str, ours: Timer, peers: Mapping[str, common.Worker], is_right: Callable[[float], bool], rounds: int
) -> Row:
    """The row of a case that the peers time one run at a time."""
    lacks = check(name, {peer: ask("check") for peer, ask in peers.items()}, is_right)
    timers = {peer: partial(models.seconds, ask, "seconds") for peer, ask in peers.items()}
    return measure(name, ours, timers, lacks, rounds)


def cnn_rows(threads: int, options: argparse.Namespace) -> Iterator[Row]:
    def turn(words: Sequence[str]) -> float:
        return common.run([our_binary("cnn"), str(CNN_SECONDS), *words], threads)["seconds"]

    for name, lines in cnn.MODELS.items():
        words = " ".join(lines).split()
        with started(TENSOR_PEERS, ["cnn", *words], threads) as peers:
            # Each library draws its own weights, so the losses cannot be compared.
            yield measure_runs(name, partial(turn, words), peers, math.isfinite, options.rounds)


def model_rows(threads: int, options: argparse.Namespace) -> Iterator[Row]:
    def is_close(error: float) -> bool:
        return error <= models.TOLERANCE

    for name in models.MODELS:
        stem = models.exported(options.folder, name, batch=1)
        files = [f"{stem}.{part}.safetensors" for part in ("inputs", "outputs")]
        with (
            common.worker([our_binary("models"), f"{stem}.pt2", *files], threads) as ours,
            started(["rten"], [f"{stem}.onnx", *files], threads) as peers,
        ):
            check(name, {"foldspar": ours("error")}, is_close)
            yield measure_runs(
                name, partial(models.seconds, ours, "seconds"), peers, is_close, options.rounds
            )


def print_rows(title: str, rows: Sequence[Row]) -> None:
    """Prints the table, and then where a peer wins and what a peer lacks."""
    peers = sorted({*rows[0].speeds, *rows[0].lacks})

    def cells(
        figures: Mapping[str, float], libraries: Sequence[str], form: Callable[[float], str]
    ) -> list[str]:
        return [form(figures[library]) if library in figures else "lacks" for library in libraries]

    def milliseconds(seconds: float) -> str:
        return f"{seconds * 1e3:.{2 if seconds >= 1e-4 else 6}f}"

    libraries, times = ["foldspar", *peers], "{:.2f}×".format
    speeds = {peer: [row.speeds[peer] for row in rows if peer in row.speeds] for peer in peers}
    means = {peer: common.geometric_mean(each) for peer, each in speeds.items() if each}
    table = [
        [row.name, *cells(row.seconds, libraries, milliseconds), *cells(row.speeds, peers, times)]
        for row in rows
    ]
    table.append(["geometric mean", *[""] * len(libraries), *cells(means, peers, times)])
    header = [title, *(f"{library} ms" for library in libraries), *(f"vs {peer}" for peer in peers)]
    common.print_table(header, table)
    for peer in peers:
        wins = [f"{row.name} ({times(row.speeds[peer])})" for row in rows if row.speeds.get(peer, 1) < 1]
        print(f"- {peer} wins: {', '.join(wins) or 'no case'}")
    for row in rows:
        for peer, lack in row.lacks.items():
            print(f"- {row.name}: {peer} {lack}")
    print(flush=True)


PARTS = {
    "ops": (f"{ops.SIDE}×{ops.SIDE} f32", op_rows),
    "cnn": ("training step", cnn_rows),
    "models": ("model, batch 1", model_rows),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=list(PARTS), help="only this one; may be repeated")
    parser.add_argument("--threads", type=int, nargs="+", default=common.THREADS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=models.FOLDER, help="for the exports")
    options = parser.parse_args()
    for part in options.part or PARTS:
        title, make_rows = PARTS[part]
        for threads in options.threads:
            rows = list(make_rows(threads, options))
            print(f"{threads} thread(s) of {common.processor()}\n")
            print_rows(title, rows)


if __name__ == "__main__":
    main()
