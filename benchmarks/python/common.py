"""What the benchmarks share: building and running Rust binaries, timing, and Markdown tables.

A benchmark NAME is `python/NAME.py`. It runs `src/bin/NAME.rs`, times the Python peers in the same run
at each of `THREADS`, and prints a table of ratios and whether the goal is met.
"""

from __future__ import annotations

import importlib
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

BENCHMARKS = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("FOLDSPAR_DATA", BENCHMARKS.parent.parent / "shared" / "data"))
THREADS = (1, 2)
THREAD_VARIABLES = ("FOLDSPAR", "OMP", "MKL", "OPENBLAS", "RAYON", "MATMUL", "RTEN")
# glibc told to keep all that is freed and to use huge pages. Other C libraries ignore it.
TUNED_GLIBC = (
    "GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.hugetlb=1"
)


def build(name: str, features: str = "") -> Path:
    """Builds `src/bin/NAME.rs` for release, with those Cargo features, and returns the executable."""
    return build_in(BENCHMARKS, "--bin", name, f"--features={features}")


def build_command() -> Path:
    """Builds the `foldspar` command for release, and returns the executable."""
    return build_in(BENCHMARKS.parent, "--package=foldspar-cli")


def build_in(workspace: Path, *flags: str) -> Path:
    command = ["cargo", "build", "--release", *flags, "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=workspace, check=True, stdout=subprocess.PIPE, text=True).stdout
    messages = map(json.loads, output.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def install_package() -> None:
    """Builds the Python package for release, and installs it."""
    package = BENCHMARKS.parent / "bindings" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--force-reinstall", package], check=True
    )
    importlib.invalidate_caches()


def environment(threads: int) -> dict[str, str]:
    """This process's environment, with every library held to `threads`."""
    return os.environ | {f"{prefix}_NUM_THREADS": str(threads) for prefix in THREAD_VARIABLES}


def run(command: Sequence[str | Path], threads: int) -> dict[str, float]:
    """Runs `command` with every library held to `threads`, and returns the figures that it reports."""
    return figures(subprocess.check_output(command, env=environment(threads), text=True))


def figures(output: str) -> dict[str, float]:
    """The figures that a process has reported in `output`."""
    fields = (line.split("\t") for line in output.splitlines())
    return {name: float(value) for name, value in fields}


class Worker:
    """A process that answers requests. It is stopped between them, so that its threads slow no other."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def __call__(self, *words: object) -> str:
        """Sends words as one line, and gives the line that answers them."""
        process = self.process
        assert process.stdin and process.stdout
        process.send_signal(signal.SIGCONT)
        print(*words, file=process.stdin, flush=True)
        answer = process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        if not answer:
            raise SystemExit(f"{process.args!r} failed on {words}")
        return answer.strip()

    def peak_resident(self) -> int:
        """The most bytes that have been resident at once, mapped files included. It needs Linux."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


@contextmanager
def worker(command: Sequence[str | Path], threads: int) -> Iterator[Worker]:
    """Starts `command`, with every library held to `threads`."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment(threads), stdin=pipe, stdout=pipe, text=True) as process:
        if threads == 1 and hasattr(os, "sched_setaffinity"):
            # Cores differ in how busy their neighbours keep them, so all workers get the same one.
            os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
        try:
            yield Worker(process)
        finally:
            process.kill()


def report(name: str, value: float) -> None:
    """Prints one figure for `run` to collect."""
    print(f"{name}\t{value}")


def time(budget: float, work: Callable[[], object]) -> float:
    """The seconds that one call takes: the median of batches that fill `budget` seconds, after a warm-up."""

    def batch(calls: int) -> float:
        start = perf_counter()
        for _ in range(calls):
            work()
        return perf_counter() - start

    calls = 1
    while batch(calls) < budget / 16:
        calls *= 2
    start = perf_counter()
    batches: list[float] = []
    while len(batches) < 3 or perf_counter() - start < budget:
        batches.append(batch(calls))
    return statistics.median_high(batches) / calls


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(ratios)


def spread(values: Sequence[float], form: str) -> str:
    """The median and, in brackets, the range, each in the format `form`."""
    middle, least, most = (form.format(pick(values)) for pick in (statistics.median, min, max))
    return f"{middle} ({least} to {most})"


def processor() -> str:
    """The processor's name and, where the system tells, its family and widest vectors."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in facts or "cpu family" not in facts:
        return platform.processor() or platform.machine()
    flags = facts.get("flags", "").split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "no AVX2"
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']}, {vectors})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, with every column but the first aligned to the right."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    for first, *rest in cells:
        padded = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("|", " | ".join([first.ljust(widths[0]), *padded]), "|")
    print()


def verdict(is_met: bool) -> str:
    return "met" if is_met else "NOT MET"
