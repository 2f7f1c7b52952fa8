"""Runs `foldspar serve` on the tiny models of `golden/export_served.py`, and talks to it."""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[4]
MODELS = ROOT / "crates/foldspar/tests/golden/served"
COMMAND = os.environ.get("FOLDSPAR_COMMAND", str(ROOT / "target/debug/foldspar"))
PATIENCE = 60


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)


def tensor(data: object = (1, 2, 3, 4), **fields: object) -> dict[str, object]:
    """The input of `double` and `triple`, with any field changed."""
    return {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": data} | fields


def ids(*values: int) -> dict[str, object]:
    """The input of `lookup` and `slow`."""
    return tensor(values, name="ids", datatype="INT64", shape=[1, len(values)])


def steps(count: int) -> dict[str, object]:
    """The input of `spin`."""
    return tensor([count], name="steps", datatype="INT64", shape=[])


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    folder: Path
    log: Path
    port: int

    def send(self, path: str, body: Any = None, headers: dict[str, str] | None = None) -> tuple[int, bytes]:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def infer(self, model: str, *inputs: object, **fields: object) -> tuple[int, Any]:
        path = f"/v2/models/{quote(model, safe='')}/infer"
        status, body = self.send(path, json.dumps({"inputs": inputs} | fields))
        return status, json.loads(body)

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self.send("/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(it.value for it in samples if it.name == name and labels.items() <= it.labels.items())

    def add(self, model: str, name: str) -> None:
        shutil.copy(MODELS / f"{model}.pt2", self.folder / f"{name}.pt2")
        eventually(lambda: self.is_ready(name))

    def is_ready(self, name: str) -> bool:
        return self.send(f"/v2/models/{quote(name, safe='')}/ready")[0] == 200


class Start(Protocol):
    def __call__(self, models: Sequence[str], /, *flags: str) -> Server: ...


@contextmanager
def serving(home: Path, models: Sequence[str], *flags: str) -> Iterator[Server]:
    folder, log = home / "models", home / "log"
    folder.mkdir(exist_ok=True)
    for name in models:
        shutil.copy(MODELS / f"{name}.pt2", folder)
    command = [COMMAND, "serve", str(folder), "--port=0", "--threads=2", *flags]
    with log.open("wb") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            listening = re.compile(r"listening at http://127\.0\.0\.1:(\d+)\n")
            eventually(lambda: listening.search(log.read_text()) or process.poll() is not None)
            assert (found := listening.search(log.read_text())), log.read_text()
            server = Server(process, folder, log, int(found[1]))
            eventually(lambda: server.send("/v2/health/ready")[0] == 200)
            yield server
        finally:
            process.kill()
