"""Opening a safetensors file and taking its tensors, small and large, against Python's safetensors."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import common
import safetensors.torch
import torch

TENSORS = 64
SIZES = {"1 MB": 1 << 20, "1 GB": 1 << 30}
# Two timings of one system call differ by about this much.
NOISE = 1.5
# Linux may map a whole huge page of its cache for one byte that is read.
HUGE_PAGE = 2 << 20


def resident_bytes() -> int:
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Rss:")) * 1024


def peer(path: str) -> None:
    """What `src/bin/files.rs` does."""
    common.report("seconds", common.time(0.2, lambda: safetensors.torch.load_file(path)))
    before = resident_bytes()
    tensors = safetensors.torch.load_file(path)
    common.report("resident", resident_bytes() - before)
    del tensors


def measure(binary: Path, size: int) -> tuple[dict[str, float], dict[str, float]]:
    """The figures of foldspar and of the peer, each in a fresh process, on a file of `size` bytes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.safetensors"
        weights = {f"layers.{at}.weight": torch.ones(size // TENSORS // 1024, 256) for at in range(TENSORS)}
        safetensors.torch.save_file(weights, path)
        return common.run([binary, path], 1), common.run([sys.executable, __file__, "--peer", path], 1)


def cells(figures: Mapping[str, float]) -> list[str]:
    return [f"{figures['seconds'] * 1e6:.0f}", f"{figures['resident'] / 1024:.0f}"]


def compare(binary: Path) -> None:
    results = {name: measure(binary, size) for name, size in SIZES.items()}
    print(f"Opening a safetensors file of {TENSORS} tensors, on {common.processor()}\n")
    header = ["file", "µs", "resident KiB", "Python µs", "Python resident KiB", "vs Python"]
    rows = [
        [name, *cells(ours), *cells(theirs), f"{theirs['seconds'] / ours['seconds']:.1f}×"]
        for name, (ours, theirs) in results.items()
    ]
    common.print_table(header, rows)
    small, large = (ours for ours, _ in results.values())
    is_met = (
        large["seconds"] <= NOISE * small["seconds"] and large["resident"] <= small["resident"] + HUGE_PAGE
    )
    print(f"Goal: time and resident memory independent of the size: {common.verdict(is_met)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        peer(sys.argv[2])
    else:
        compare(common.build("files"))
