"""The caching allocator against the system's: traces of real models, and the cost of one allocation."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import common

Command = Sequence[str | Path]

ROUNDS = 3
SIZES = (64, 4 << 10, 1 << 20, 64 << 20)
# Two timings of the same loop differ by about this much.
NOISE = 1.1


def medians(commands: Mapping[str, Command]) -> dict[str, dict[str, float]]:
    """The median of each figure of each command, over fresh processes that take turns."""
    rounds = [{name: common.run(command, 1) for name, command in commands.items()} for _ in range(ROUNDS)]
    return {
        name: {key: statistics.median(figures[name][key] for figures in rounds) for key in first}
        for name, first in rounds[0].items()
    }


def replay_row(binary: Path, trace: Path) -> list[str]:
    commands: dict[str, Command] = {
        name: [binary, "replay", name, trace] for name in ("foldspar", "malloc", "aligned")
    }
    figures = medians(commands | {"tuned": ["env", common.TUNED_GLIBC, *commands["malloc"]]})
    live, reserved, seconds = (figures["foldspar"][key] for key in ("live", "reserved", "seconds"))
    bound = 1.1 * live + 8e6
    speedup = min(figures["malloc"]["seconds"], figures["aligned"]["seconds"]) / seconds
    return [
        trace.stem,
        *(f"{size / 1e6:.1f}" for size in (live, reserved, bound)),
        f"{seconds * 1e3:.1f}",
        f"{speedup:.1f}×",
        f"{figures['tuned']['seconds'] / seconds:.1f}×",
        common.verdict(reserved <= bound and speedup >= 2),
    ]


def cycle_row(binary: Path, size: int) -> list[str]:
    commands: dict[str, Command] = {
        f"{name} {threads}": [binary, "cycle", name, str(size), str(threads)]
        for name in ("foldspar", "aligned")
        for threads in common.THREADS
    }
    times = [figures["seconds"] * 1e9 for figures in medians(commands).values()]
    one, two = times[:2]
    return [
        f"{size:,}",
        *(f"{time:.0f}" for time in times),
        common.verdict(max(one, two) < 50 and two <= NOISE * one),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "traces", nargs="?", type=Path, default=common.DATA / "traces", help="a directory of CSV traces"
    )
    directory = parser.parse_args().traces
    binary = common.build("memory")
    print(f"Memory, on {common.processor()}\n")
    if traces := sorted(directory.glob("*.csv")):
        print("Goal: reserved within the bound of 1.10 × live + 8 MB, and twice the system's speed.\n")
        header = ["trace", "live MB", "reserved MB", "bound MB", "ms", "vs system", "vs tuned glibc", "goal"]
        common.print_table(header, [replay_row(binary, trace) for trace in traces])
    else:
        print(f"No traces were replayed: {directory} holds none. Name a directory, or set FOLDSPAR_DATA.\n")
    print("Goal: allocate and free in under 50 ns, and no slower on each of two threads.\n")
    header = ["bytes", "ns, 1 thread", "ns, 2 threads", "system, 1", "system, 2", "goal"]
    common.print_table(header, [cycle_row(binary, size) for size in SIZES])


if __name__ == "__main__":
    main()
