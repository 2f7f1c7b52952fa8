"""Exported models against ONNX Runtime, PyTorch eager and Inductor: speed, start-up, memory and accuracy."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter

import common

BASELINES = common.BENCHMARKS / "baselines"
FOLDER = common.BENCHMARKS / "target" / "models"
VISION = ["resnet50", "mobilenet_v2", "squeezenet1_1", "vit_b_16"]
MODELS = [*VISION, "distilbert", "minilm", "distilgpt2", "whisper_encoder"]
BATCHES = (1, 8)
ROUNDS = 3
# Of an output, as a share of its largest magnitude.
TOLERANCE = 1e-4


@dataclass
class Result:
    name: str
    batch: int
    threads: int
    seconds: float
    # For each peer, how many times as fast foldspar is.
    speeds: dict[str, float]
    share_of_peak: float
    error: float
    allocations: int
    # Of foldspar and then of ONNX Runtime.
    resident: tuple[int, int]
    # Of foldspar and then of PyTorch: from the start of the process to the first answer, less one warm run.
    start_up: tuple[float, float]


def exported(folder: Path, name: str, batch: int) -> Path:
    """The stem of the model's files, which are written if they are missing."""
    folder /= f"b{batch}"
    if not (folder / f"{name}.onnx").exists():
        command = [sys.executable, str(BASELINES / "export_models.py"), str(folder), name]
        subprocess.run([*command, f"--batch={batch}", "--onnx"], check=True, stdout=sys.stderr)
    return folder / name


def seconds(ask: common.Worker, way: str) -> float:
    """The time of one run. The first after a pause finds the caches cold, which shows in a short one."""
    first = float(ask(way))
    return first if first > 0.1 else statistics.median(float(ask(way)) for _ in range(3))


def measure(binary: Path, stem: Path, batch: int, threads: int, arguments: argparse.Namespace) -> Result:
    print(f"{stem.name}, batch {batch}, on {threads}", file=sys.stderr)
    files = [f"{stem}.{suffix}" for suffix in ("pt2", "inputs.safetensors", "outputs.safetensors")]
    for file in files:
        Path(file).read_bytes()  # Both start from the page cache.
    peer = [sys.executable, str(BASELINES / "run_model.py")]
    with ExitStack() as stack:

        def start(command: list[str], way: str) -> tuple[common.Worker, float]:
            began = perf_counter()
            worker = stack.enter_context(common.worker(command, threads))
            worker(way)
            return worker, perf_counter() - began

        ours, our_start = start([str(binary), *files], "seconds")
        onnx, _ = start([*peer, "onnxruntime", str(stem)], "run")
        torch, torch_start = start(["env", common.TUNED_GLIBC, *peer, "pytorch", str(stem)], "eager")
        ways = ["eager", *["channels-last"] * (stem.name in VISION), *["inductor"] * arguments.inductor]
        timers: dict[str, Callable[[], float]] = {
            "foldspar": partial(seconds, ours, "seconds"),
            "onnxruntime": partial(seconds, onnx, "run"),
            **{way: partial(seconds, torch, way) for way in ways},
        }
        flops = float(ours("flops"))
        onnx("run")
        for way in ways[1:]:
            torch(way)
        rounds: list[dict[str, float]] = []
        peaks, began = [], perf_counter()
        while len(rounds) < ROUNDS or perf_counter() - began < arguments.seconds:
            peaks.append(float(ours("peak")))
            rounds.append({name: timer() for name, timer in timers.items()})
        medians = {name: statistics.median(times[name] for times in rounds) for name in timers}
        # A shared machine changes speed from second to second, so each ratio is taken within a round.
        speeds = {
            name: statistics.median(times[name] / times["foldspar"] for times in rounds) for name in timers
        }
        speeds["eager"] = min(speeds["eager"], speeds.get("channels-last", speeds["eager"]))
        return Result(
            name=stem.name,
            batch=batch,
            threads=threads,
            seconds=medians["foldspar"],
            speeds=speeds,
            share_of_peak=flops / medians["foldspar"] / max(peaks),
            resident=(ours.peak_resident(), onnx.peak_resident()),
            allocations=int(ours("allocations")),
            error=float(ours("error")),
            start_up=(our_start - medians["foldspar"], torch_start - medians["eager"]),
        )


def print_speeds(results: list[Result]) -> None:
    peers = {"onnxruntime": "ONNX Runtime", "eager": "eager", "inductor": "Inductor"}
    peers = {peer: title for peer, title in peers.items() if peer in results[0].speeds}
    means = {peer: common.geometric_mean(result.speeds[peer] for result in results) for peer in peers}
    rows: list[list[object]] = [
        [each.name, each.batch, each.threads, f"{each.seconds * 1e3:.1f}", f"{each.share_of_peak:.0%}"]
        + [f"{each.speeds[peer]:.2f}×" for peer in peers]
        for each in results
    ]
    rows.append(["geometric mean", "", "", "", "", *(f"{mean:.2f}×" for mean in means.values())])
    common.print_table(
        ["model", "batch", "threads", "ms", "of peak", *(f"vs {title}" for title in peers.values())], rows
    )
    least = min(result.speeds["onnxruntime"] for result in results)
    for goal in (1.05, 1.15):
        print(f"{goal}× ONNX Runtime: {common.verdict(means['onnxruntime'] >= goal)}")
    print(f"none under 0.9×: {common.verdict(least >= 0.9)}")
    print(f"1.5× PyTorch eager: {common.verdict(means['eager'] >= 1.5)}\n")


def print_costs(results: list[Result]) -> None:
    rows = [
        [each.name, each.batch, f"{each.error:.0e}", each.allocations]
        + [f"{size / 1e6:.0f}" for size in each.resident]
        + [f"{time * 1e3:.0f}" for time in each.start_up]
        for each in results
        if each.threads == max(common.THREADS)
    ]
    header = [
        "model",
        "batch",
        "error",
        "allocations",
        "peak MB",
        "ONNX Runtime MB",
        "start-up ms",
        "PyTorch ms",
    ]
    common.print_table(header, rows)
    goals: dict[str, Callable[[Result], bool]] = {
        "within 1e-4 of the largest output": lambda each: each.error <= TOLERANCE,
        "a warm run allocates its one output": lambda each: each.allocations == 1,
        "less memory than ONNX Runtime": lambda each: each.resident[0] < each.resident[1],
        "a tenth of PyTorch's start-up": lambda each: each.start_up[0] <= each.start_up[1] / 10,
    }
    for goal, is_met in goals.items():
        misses = [f"{each.name} of {each.batch} on {each.threads}" for each in results if not is_met(each)]
        print(f"{goal}: {common.verdict(not misses)}", *misses, sep="\n  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=MODELS, help="only this one; may be repeated")
    parser.add_argument("--batch", action="append", type=int, help="only this size; may be repeated")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="for the exports")
    parser.add_argument("--seconds", type=float, default=4, help="the least time for each row")
    parser.add_argument(
        "--inductor", action=argparse.BooleanOptionalAction, default=True, help="it needs a C++ compiler"
    )
    arguments = parser.parse_args()
    binary = common.build("models")
    cases = [(name, batch) for name in arguments.model or MODELS for batch in arguments.batch or BATCHES]
    stems = [(exported(arguments.folder, name, batch), batch) for name, batch in cases]
    results = [
        measure(binary, stem, batch, threads, arguments)
        for stem, batch in stems
        for threads in common.THREADS
    ]
    print(f"Exported models in f32, on {common.processor()}\n")
    print_speeds(results)
    print_costs(results)


if __name__ == "__main__":
    main()
