"""Serving against FastAPI and uvicorn with PyTorch: throughput, latency, Elixir, reloads and overload."""

from __future__ import annotations

import argparse
import json
import os
import resource
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import common
import models
import numpy as np
from safetensors.numpy import load_file, save_file

ROOT = common.BENCHMARKS.parent
GOLDEN = ROOT / "crates/foldspar/tests/golden"
THREADS = max(common.THREADS)
CLIENTS = 32
PEER_BATCHES = (1, 4, 8, 32)
FROM_ELIXIR = ["resnet50", "mobilenet_v2", "vit_b_16", "squeezenet1_1", "distilbert"]

Figures = dict[str, float]
Inputs = dict[str, Any]

TINY_INPUTS: Inputs = {"x": np.ones((1, 4), np.float32)}


@cache
def product() -> Path:
    """Builds the command and the Elixir package's library, and returns their folder."""
    packages = ["--package=foldspar-cli", "--package=foldspar-elixir", "--no-default-features"]
    subprocess.run(["cargo", "build", "--release", *packages], cwd=ROOT, check=True)
    return Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release"


@cache
def generator() -> Path:
    return common.build("serve")


def elixir(model: Path, inputs: Path) -> AbstractContextManager[common.Worker]:
    library = product() / f"libfoldspar_nif.{'dylib' if sys.platform == 'darwin' else 'so'}"
    variables = os.environ | {"MIX_ENV": "prod", "FOLDSPAR_NIF": str(library)}
    package = ROOT / "bindings/elixir"
    subprocess.run(["mix", "compile"], cwd=package, env=variables, check=True, stdout=sys.stderr)
    script = common.BENCHMARKS / "elixir/serve.exs"
    return common.worker(
        ["elixir", "-pa", package / "_build/prod/lib/foldspar/ebin", script, model, inputs], THREADS
    )


def get(port: int, path: str) -> bytes | None:
    with suppress(ConnectionError):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", path)
        response = connection.getresponse()
        return response.read() if response.status == 200 else None
    return None


def metric(port: int, name: str) -> float:
    lines = (get(port, "/metrics") or b"").decode().splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(name))


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("a server has stopped responding")
        time.sleep(0.01)


@contextmanager
def servers(command: Sequence[str | Path], count: int = 1) -> Iterator[list[int]]:
    """Starts `count` processes that share the threads, each with its port after `command`."""
    with ExitStack() as stack:
        probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        ports = [probe.getsockname()[1] for probe in probes]
        for probe, port in zip(probes, ports, strict=True):
            probe.close()
            process = subprocess.Popen([*command, str(port)], env=common.environment(THREADS // count))
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until(lambda: all(get(port, "/v2/health/ready") is not None for port in ports))
        yield ports


@contextmanager
def ours(model: Path) -> Iterator[tuple[list[int], Path]]:
    """Serves a copy of `model` as `model`, with the default options, and gives the port and the copy."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "model.pt2"
        copy.write_bytes(model.read_bytes())
        with servers([product() / "foldspar", "serve", folder, "--log=error", "--port"]) as ports:
            yield ports, copy


def peer(model: Path, processes: int) -> AbstractContextManager[list[int]]:
    return servers(
        ["env", common.TUNED_GLIBC, sys.executable, models.BASELINES / "serve_fastapi.py", model], processes
    )


def request(name: str, inputs: Inputs) -> bytes:
    datatypes = {"float32": "FP32", "int64": "INT64"}
    described = [
        {
            "name": key,
            "shape": x.shape,
            "datatype": datatypes[x.dtype.name],
            "parameters": {"binary_data_size": x.nbytes},
        }
        for key, x in inputs.items()
    ]
    text = json.dumps({"inputs": described, "parameters": {"binary_data_output": True}}).encode()
    body = text + b"".join(x.tobytes() for x in inputs.values())
    lengths = f"Content-Length: {len(body)}\r\nInference-Header-Content-Length: {len(text)}"
    return f"POST /v2/models/{name}/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n".encode() + body


def load(
    ports: list[int], content: bytes, clients: int, meanwhile: Callable[[], object], rate: float = 0
) -> Figures:
    """The generator's figures, with the `rate` of answers and its own `share` of the processor."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        command = [str(word) for word in (generator(), file.name, clients, rate, *ports)]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            meanwhile()
            figures = common.figures(process.communicate()[0])
    share = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / figures["seconds"] / THREADS
    return figures | {"rate": figures.get("count 200", 0) / figures["seconds"], "share": share}


def others(figures: Figures, *statuses: int) -> int:
    """How many responses had none of `statuses`."""
    counts = {int(key.split()[1]): count for key, count in figures.items() if key.startswith("count ")}
    return int(sum(count for status, count in counts.items() if status not in statuses))


def steady(ports: list[int], name: object, inputs: Inputs, seconds: float, clients: int = CLIENTS) -> Figures:
    figures = load(ports, request(str(name), inputs), clients, partial(time.sleep, seconds))
    if others(figures, 200):
        raise SystemExit(f"requests failed: {figures}")
    return figures


def dynamic(folder: Path, name: str) -> tuple[Path, Inputs]:
    """A model whose batch size may vary, and one row of inputs for it."""
    path = folder / "dynamic" / f"{name}.pt2"
    if not path.exists():
        command = [sys.executable, str(models.BASELINES / "export_models.py"), str(path.parent), name]
        subprocess.run([*command, "--batch=2", "--dynamic"], check=True, stdout=sys.stderr)
    given = load_file(path.with_suffix(".inputs.safetensors"))
    return path, {key: given[key][:1] for key in ("x", "input_ids", "attention_mask") if key in given}


def throughput(arguments: argparse.Namespace) -> None:
    rows, goals = [], []
    for name in "minilm", "mobilenet_v2":
        path, inputs = dynamic(arguments.folder, name)
        with ours(path) as (ports, _), peer(path, 1) as whole, peer(path, THREADS) as split:
            run = partial(steady, inputs=inputs, seconds=arguments.seconds)
            settings = [(them, batch) for them in (whole, split) for batch in PEER_BATCHES]
            for them, batch in (ports, "model"), (whole, max(PEER_BATCHES)), (split, max(PEER_BATCHES)):
                run(them, batch, seconds=0.2)
            best, batch = max(
                settings, key=lambda setting: run(*setting, seconds=arguments.seconds / 3)["rate"]
            )
            rounds = [(run(ports, "model"), run(best, batch)) for _ in range(models.ROUNDS)]
        ratio = statistics.median(a["rate"] / b["rate"] for a, b in rounds)
        a, b = (
            {key: statistics.median(it[at][key] for it in rounds) for key in ("rate", "p99 200", "share")}
            for at in (0, 1)
        )
        times = [f"{it['p99 200'] * 1e3:.0f}" for it in (a, b)]
        rates = [f"{a['rate']:.1f}", f"{b['rate']:.1f}", f"{ratio:.2f}×"]
        rows.append([name, *rates, *times, len(best), batch, f"{max(a['share'], b['share']):.1%}"])
        goals += [f"{name}, 2× the peer: {common.verdict(ratio >= 2)}"]
        goals += [f"{name}, a lower p99: {common.verdict(a['p99 200'] < b['p99 200'])}"]
    header = [
        "model",
        "requests/s",
        "peer",
        "ratio",
        "p99 ms",
        "peer",
        "its processes",
        "its batch",
        "generator's CPU",
    ]
    common.print_table(header, rows)
    print(*goals, "", sep="\n")


def latency(arguments: argparse.Namespace) -> None:
    path, inputs = GOLDEN / "models/mlp.pt2", TINY_INPUTS
    with tempfile.TemporaryDirectory() as folder:
        save_file(inputs, file := Path(folder) / "x.safetensors")
        command = [str(product() / "foldspar"), "bench", str(path), f"--input={file}", "--json"]
        own = json.loads(subprocess.check_output(command).splitlines()[-1])["median_ms"] / 1e3
        with elixir(path, file) as ask:
            server, model = float(ask("server")), float(ask("model"))
    with ours(path) as (ports, _), peer(path, 1) as theirs:
        run = partial(steady, inputs=inputs, seconds=arguments.seconds / 3, clients=1)
        http, fastapi = run(ports, "model")["p50 200"], run(theirs, 1)["p50 200"]
    ways = {"HTTP": http, "Foldspar.Server": server, "Foldspar.Model": model}
    rows = [[way, f"{seconds * 1e6:.1f}", f"{(seconds - own) * 1e6:.1f}"] for way, seconds in ways.items()]
    rows = [
        ["the model alone", f"{own * 1e6:.1f}", ""],
        *rows,
        ["the peer, by HTTP", f"{fastapi * 1e6:.0f}", ""],
    ]
    common.print_table(["one request to a tiny model", "median µs", "added µs"], rows)
    print(f"under 150 µs added by HTTP: {common.verdict(http - own < 150e-6)}")
    print(f"under 30 µs added from Elixir: {common.verdict(max(server, model) - own < 30e-6)}\n")


def from_elixir(arguments: argparse.Namespace) -> None:
    rows, ratios = [], []
    for name in FROM_ELIXIR:
        stem = models.exported(arguments.folder, name, 1)
        command = [
            "env",
            common.TUNED_GLIBC,
            sys.executable,
            str(models.BASELINES / "run_model.py"),
            "pytorch",
            str(stem),
        ]
        files = Path(f"{stem}.pt2"), Path(f"{stem}.inputs.safetensors")
        with elixir(*files) as ask, common.worker(command, THREADS) as torch:
            ways = [(ask, "run"), (torch, "eager"), *[(torch, "channels-last")] * (name in models.VISION)]
            for worker, way in ways:
                worker(way)
            rounds = [[models.seconds(*way) for way in ways] for _ in range(arguments.rounds)]
            if name == "mobilenet_v2":
                holds = ask("holds")
        ratios.append(min(statistics.median(it[at] / it[0] for it in rounds) for at in range(1, len(ways))))
        rows.append([name, f"{statistics.median(it[0] for it in rounds) * 1e3:.1f}", f"{ratios[-1]:.2f}×"])
    mean = common.geometric_mean(ratios)
    common.print_table(["from Elixir", "ms", "vs PyTorch"], [*rows, ["geometric mean", "", f"{mean:.2f}×"]])
    print(f"1.5× Python with PyTorch: {common.verdict(mean >= 1.5)}")
    print(f"times that a normal scheduler was held for over 1 ms: {holds}\n")


def reloads(_: argparse.Namespace) -> None:
    contents = [(GOLDEN / f"served/{name}.pt2").read_bytes() for name in ("triple", "double")]

    def write(content: bytes, counter: str) -> None:
        before = metric(ports[0], counter)
        copy.write_bytes(content)
        wait_until(lambda: metric(ports[0], counter) > before)

    def reload_often() -> None:
        for at in range(100):
            good = contents[at % 2]
            if at % 4 < 2:
                write(good[: len(good) // 2] if at % 4 else b"not a model", "foldspar_failed_reloads_total")
            write(good, "foldspar_model_version")

    with ours(GOLDEN / "served/double.pt2") as (ports, copy):
        figures = load(ports, request("model", TINY_INPUTS), CLIENTS, reload_often)
    # Each version multiplies both its outputs by one factor.
    pure = [figures.get(f"ending {struct.pack('<8f', *[factor] * 8).hex()}", 0) for factor in (2, 3)]
    failed, mixed = others(figures, 200), int(figures["count 200"] - sum(pure))
    common.print_table(
        ["reloads", "bad files", "answers", "failed", "mixed"],
        [[100, 50, int(figures["count 200"]), failed, mixed]],
    )
    print(f"no failed request and no mixed answer: {common.verdict(failed == mixed == 0 and all(pure))}\n")


def overload(arguments: argparse.Namespace) -> None:
    (path, inputs), resident = dynamic(arguments.folder, "mobilenet_v2"), []

    def watch() -> None:
        for _ in range(60):
            time.sleep(arguments.overload / 60)
            resident.append(metric(ports[0], "process_resident_memory_bytes") / 1e6)

    with ours(path) as (ports, _):
        capacity = steady(ports, "model", inputs, arguments.seconds)["rate"]
        # There are more clients than the queue and the batches can hold, so one is always free.
        figures = load(ports, request("model", inputs), 256, watch, 2 * capacity)
    thirds = [max(resident[at : at + 20]) for at in (0, 20, 40)]
    refusal, failed = figures.get("p99 429", float("nan")), others(figures, 200, 429, 503)
    rows: list[list[object]] = [
        ["seconds", f"{arguments.overload:.0f}"],
        ["sent / answered a second", f"{2 * capacity:.0f} / {figures['rate']:.0f}"],
        ["refused with 429 or 503", others(figures, 200) - failed],
        ["failed otherwise", failed],
        [
            "ms to a refusal, median / p99",
            f"{figures.get('p50 429', float('nan')) * 1e3:.1f} / {refusal * 1e3:.1f}",
        ],
        ["peak resident MB in each third", " / ".join(f"{size:.0f}" for size in thirds)],
    ]
    common.print_table(["MobileNetV2 at twice its capacity", ""], rows)
    print(f"flat memory, within 2%: {common.verdict(thirds[2] <= 1.02 * thirds[1])}")
    print(f"the excess refused within 50 ms: {common.verdict(refusal < 0.05 and not failed)}\n")


def main() -> None:
    parts = {part.__name__: part for part in (throughput, latency, from_elixir, reloads, overload)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="only this one; may be repeated")
    parser.add_argument("--folder", type=Path, default=models.FOLDER, help="for the exports")
    parser.add_argument("--seconds", type=float, default=9, help="of each round of load")
    parser.add_argument("--rounds", type=int, default=9, help="for each model from Elixir")
    parser.add_argument("--overload", type=float, default=600, help="seconds at twice the capacity")
    arguments = parser.parse_args()
    product(), generator()
    print(f"Serving on {THREADS} threads, on {common.processor()}\n")
    for name in arguments.part or parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
