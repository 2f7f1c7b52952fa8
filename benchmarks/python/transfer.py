"""Transfers against Gloo, plain MPI and PyTorch. It needs Linux and Open MPI, and its last parts a GPU.

Usage: transfer.py [--built] [local] [mpi] [training] [pinned] [traces]

With --built it uses the Python package that is installed, which is all that the GPU's parts need.
"""

from __future__ import annotations

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import common

ROOT = common.BENCHMARKS.parent
BASELINES = common.BENCHMARKS / "baselines"
MPIRUN = "mpirun --allow-run-as-root --mca pml ob1 --mca btl_tcp_if_include lo -n 2 --mca btl".split()
ROUTES = {"shared memory": "self,vader", "TCP": "self,tcp"}
ROUNDS = 5
ALLOCATORS = "foldspar", "pytorch", "expandable"


def both_ranks(command: Sequence[str | Path]) -> dict[str, float]:
    """The figures of `command`, given a new name and each rank in turn."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        name = f"{folder}/meeting"
        return list(pool.map(lambda rank: common.run([*command, name, rank], 1), "01"))[0]


def local() -> None:
    rust = both_ranks([common.build("transfer", features="mpi"), "local"])
    python = both_ranks([sys.executable, BASELINES / "round_trip.py"])
    trips = {
        "torch.distributed with Gloo": python["gloo"],
        "foldspar, PyTorch's tensors": python["foldspar"],
        "foldspar in Rust": rust["round trip"],
    }
    rows = [[name, f"{time * 1e6:.1f}", f"{time / python['gloo']:.3f}"] for name, time in trips.items()]
    common.print_table(["4 KB round trip", "µs", "of Gloo's"], rows)
    for name in list(trips)[1:]:
        print(f"a fifth of Gloo's, {name}: {common.verdict(trips[name] <= python['gloo'] / 5)}")
    shared = {int(key.split()[1]): time for key, time in rust.items() if key.startswith("shared")}
    rows = [[f"{size:,} bytes, shared", f"{time * 1e6:.1f}"] for size, time in shared.items()]
    print()
    rows.append([f"{16 << 20:,} bytes, not shared", f"{rust['private'] * 1e6:.1f}"])
    common.print_table(["handed over and answered", "µs"], rows)
    is_flat = max(shared.values()) <= 1.5 * min(shared.values())
    print(f"independent of size, within 1.5×: {common.verdict(is_flat)}\n")


def mpi() -> None:
    binary, rows, is_met = common.build("transfer", features="mpi"), [], True
    for route, layers in ROUTES.items():
        times = common.run([*MPIRUN, layers, binary, "mpi"], 1)
        ratios = [times["plain"] / times[name] for name in ("new", "given")]
        is_met &= min(ratios) >= 0.95
        rows.append([route, f"{(64 << 20) / times['plain'] / 1e9:.2f}", *(f"{each:.2f}×" for each in ratios)])
    common.print_table(["64 MB by", "plain MPI, GB/s", "into a new tensor", "into a given one"], rows)
    print(f"0.95× plain MPI: {common.verdict(is_met)}\n")


def training() -> None:
    build = ["cargo", "build", "--release", "--example", "tree_lstm", "--features", "mpi"]
    subprocess.run(build, cwd=ROOT, check=True)
    program = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release/examples/tree_lstm"
    sst = common.DATA / "sst"
    data = [f"--sst={sst}"] if sst.exists() else ["--epochs=1"]

    def run(launcher: list[str], batch: int) -> dict[str, float]:
        command = [*launcher, str(program), *data, f"--batch={batch}", "--threads=1", "--json"]
        return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()[-1])

    jobs = {
        "one rank, batch 100": ([], 100),
        "one rank, batch 200": ([], 200),
        "two ranks, batch 100 each": ([*MPIRUN, ROUTES["shared memory"]], 100),
    }
    runs = list(zip(*([run(*job) for job in jobs.values()] for _ in range(ROUNDS)), strict=True))
    speeds = [statistics.median(one["trees_per_second"] for one in each) for each in runs]
    rows = [
        [name, f"{speed:.0f}", f"{speed / speeds[0]:.2f}×", f"{each[0]['loss']:.5f}"]
        for name, speed, each in zip(jobs, speeds, runs, strict=True)
    ]
    common.print_table(
        [f"Tree-LSTM on {'SST' if sst.exists() else 'ListOps'}", "trees/s", "ratio", "loss"], rows
    )
    print(f"1.6× one rank: {common.verdict(speeds[2] >= 1.6 * speeds[0])}\n")


def pinned() -> None:
    libraries = [importlib.import_module(name) for name in ("foldspar", "torch")]

    def copier(library: Any, size: int, source: str, target: str) -> Callable[[], object]:
        x = library.ones(size, dtype=library.uint8).pin_memory().to(source)
        return lambda: (x.to(target, non_blocking=True), library.cuda.synchronize())

    rows, is_met = [], True
    for size in 1 << 20, 16 << 20, 256 << 20:
        for source, target in ("cpu", "cuda"), ("cuda", "cpu"):
            copiers = [copier(library, size, source, target) for library in libraries]
            rounds = [[common.time(0.04, each) for each in copiers] for _ in range(ROUNDS)]
            ours, theirs = (size / statistics.median(times) / 1e9 for times in zip(*rounds, strict=True))
            is_met &= ours >= 0.95 * theirs
            figures = f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}×"
            rows.append([f"{size >> 20} MB to {target}", *figures])
    common.print_table(["pinned copy", "foldspar, GB/s", "PyTorch, GB/s", "ratio"], rows)
    print(f"0.95× PyTorch's bandwidth: {common.verdict(is_met)}\n")


def traces() -> None:
    def run(allocator: str, *trace: Path) -> dict[str, float]:
        return common.run([sys.executable, BASELINES / "cuda_memory.py", allocator, *trace], 1)

    files = sorted((common.DATA / "traces").glob("*.csv"))
    with ThreadPoolExecutor(len(ALLOCATORS) * max(1, len(files))) as pool:
        started = {file.stem: [pool.submit(run, name, file) for name in ALLOCATORS] for file in files}
    results = {name: [each.result() for each in runs] for name, runs in started.items()}
    is_met = all(ours["reserved"] < theirs["reserved"] for ours, theirs, _ in results.values())
    steps = results["six transformer layers, trained"] = [run(name) for name in ALLOCATORS]
    rows = [
        [name, f"{runs[0]['live'] / 1e6:.1f}", *(f"{each['reserved'] / 1e6:.1f}" for each in runs)]
        for name, runs in results.items()
    ]
    rows.append(["its step, ms", "", *(f"{each['seconds'] * 1e3:.1f}" for each in steps)])
    common.print_table(["peak reserved MB", "live", "foldspar", "PyTorch", "with expandable segments"], rows)
    verdict = common.verdict(is_met) if files else f"not measured: {common.DATA} has no traces"
    print(f"less than PyTorch's allocator on the traces: {verdict}\n")


def main() -> None:
    parts = {part.__name__: part for part in (local, mpi, training, pinned, traces)}
    names = [word for word in sys.argv[1:] if word != "--built"] or list(parts)
    if not set(names) <= set(parts):
        sys.exit(__doc__)
    if "--built" not in sys.argv and not set(names) <= {"mpi", "training"}:
        common.install_package()
    print(f"Transfer on {common.processor()}\n")
    for name in names:
        if name in ("pinned", "traces"):
            cuda = importlib.import_module("foldspar").cuda
            if not cuda.is_available() and name not in sys.argv:
                print(f"{name}: not measured, since there is no GPU\n")
                continue
            print(f"On {cuda.get_device_name()}\n")
        parts[name]()


if __name__ == "__main__":
    main()
