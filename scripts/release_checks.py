"""The steps of `check-release` that judge an answer. Each uses the current folder and standard input."""

import json
import math
import re
import shlex
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

EXPECTED = Path("expected.json")


def check_close(what: str, got: list[float], wanted: list[float], tolerance: float = 1e-4) -> None:
    if len(got) != len(wanted) or not all(abs(a - b) <= tolerance for a, b in zip(got, wanted, strict=True)):
        sys.exit(f"error: {what} gave {got}, not {wanted}")
    print(f"{what} gave the right answer")


def printed_values(text: str) -> list[float]:
    """The elements of the first tensor that `text` shows."""
    return [float(number) for number in re.findall(r"-?\d+\.\d*(?:e[-+]\d+)?", text.partition("tensor(")[2])]


def export() -> None:
    """Runs the README's lines of Python on a small model, and notes PyTorch's answer."""
    import numpy
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 3))
    x = torch.randn(2, 4)
    exec(sys.stdin.read(), {"numpy": numpy, "torch": torch, "model": model, "x": x})
    EXPECTED.write_text(json.dumps({"x": x.tolist(), "y": model(x).flatten().tolist()}))


def example() -> None:
    """The README's example fits three weights of 2."""
    check_close("the example", printed_values(sys.stdin.read()), [2, 2, 2], 0.01)


def training() -> None:
    figures = json.loads(sys.stdin.readlines()[-1])
    if not (figures["trees_per_second"] > 0 and math.isfinite(figures["loss"])):
        sys.exit(f"error: the Tree-LSTM gave {figures}")
    print(f"the Tree-LSTM gave {figures}")


def command() -> None:
    """Runs the README's `foldspar` lines."""
    expected, lines = (
        json.loads(EXPECTED.read_text()),
        [shlex.split(line, comments=True) for line in sys.stdin],
    )
    if not {"run", "serve"} <= {words[1] for words in lines}:
        sys.exit("error: the README no longer shows `foldspar run` and `foldspar serve`")
    for words in lines:
        if words[1] == "serve":
            check_close("foldspar serve", served(words, expected["x"]), expected["y"])
            continue
        output = subprocess.check_output(words, text=True)
        if words[1] == "run":
            check_close("foldspar run", printed_values(output), expected["y"], 2e-4)


def served(words: list[str], x: list[list[float]]) -> list[float]:
    # The README's port may be taken, so the server picks one and tells which.
    words[words.index("--port") + 1] = "0"
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            address = next(
                found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line))
            )
            given = {"name": "input", "datatype": "FP32", "shape": [len(x), len(x[0])], "data": x}
            return post(f"{address}/v2/models/model/infer", {"inputs": [given]})["outputs"][0]["data"]
        finally:
            server.terminate()


def post(url: str, body: object) -> Any:
    """The answer, once the model has loaded."""
    deadline, direct = time.monotonic() + 60, urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while True:
        try:
            return json.load(direct.open(url, json.dumps(body).encode(), timeout=60))
        except urllib.error.HTTPError as refusal:
            if refusal.code not in (404, 503) or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def package() -> None:
    """Runs the model through the installed package, which needs no framework."""
    from importlib.metadata import entry_points

    import foldspar

    expected = json.loads(EXPECTED.read_text())
    y = foldspar.load("model.pt2")(foldspar.tensor(expected["x"]))
    check_close("foldspar.load", y.flatten().tolist(), expected["y"])
    if "foldspar" not in entry_points(group="torch_dynamo_backends").names:
        sys.exit("error: the package does not register its back end for torch.compile")


if __name__ == "__main__":
    {step.__name__: step for step in (export, example, training, command, package)}[sys.argv[1]]()
