"""Files that come, change and go, more requests than fit, and the end."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from served import COMMAND, MODELS, Server, Start, eventually, ids, steps, tensor

RELOADS = 100 if os.environ.get("FOLDSPAR_TEST_FULL") else 12


def factor(server: Server, model: str = "double") -> float:
    """What the model multiplies by. All of one answer must agree on it."""
    status, answer = server.infer(model, tensor([1] * 4))
    assert status == 200, answer
    (only,) = {value for output in answer["outputs"] for value in output["data"]}
    return only


def test_reloads_under_load_fail_no_request_and_mix_no_versions(start: Start) -> None:
    server, done = start(["double"]), threading.Event()
    path = server.folder / "double.pt2"

    def load() -> set[float]:
        return {factor(server) for _ in iter(done.is_set, True)}

    def spoil(content: bytes) -> None:
        failures = partial(server.metric, "foldspar_failed_reloads_total")
        before = failures()
        path.write_bytes(content)
        eventually(lambda: failures() > before)

    def replace(content: bytes, wanted: float, way: int) -> None:
        if way == 0:
            path.with_suffix(".new").write_bytes(content)
            path.with_suffix(".new").rename(path)
        else:
            if way == 1:
                path.unlink()
            path.write_bytes(content)
        eventually(lambda: factor(server) == wanted)

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load) for _ in range(3)]
        try:
            for at in range(RELOADS):
                (name, new), old = (("triple", 3), 2) if at % 2 == 0 else (("double", 2), 3)
                content = (MODELS / f"{name}.pt2").read_bytes()
                weight = content.index(bytes([0, 0, 0x40 * (new - 2), 0x40]) * 4)
                flipped = content[:weight] + b"\1" + content[weight + 1 :]
                spoil([content[: len(content) // 2], b"", b"not a model", flipped][at % 4])
                assert factor(server) == old
                replace(content, new, at % 3)
        finally:
            done.set()
        assert set().union(*(client.result() for client in clients)) == {2, 3}


def test_a_gpu_serves_and_blames_a_bad_index_on_its_own_request(start: Start) -> None:
    if "gpu:0" not in subprocess.check_output([COMMAND, "devices"], text=True):
        pytest.skip("there is no GPU")
    server, values = start(["lookup"], "--device=gpu"), [at % 11 for at in range(44)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda value: server.infer("lookup", ids(value)), values)
    for value, (status, answer) in zip(values, answers, strict=True):
        assert status == 400 if value == 10 else answer["outputs"][0]["data"] == [value, -value]
    assert server.metric("foldspar_memory_allocated_bytes", device="gpu:0") > 0


def test_models_come_and_go_with_their_files(start: Start) -> None:
    server = start([])
    (server.folder / "late.pt2").write_bytes(b"not yet")
    (server.folder / "folder.pt2").mkdir()
    os.mkfifo(server.folder / "pipe.pt2")
    eventually(lambda: "not ready" in server.infer("late", tensor())[1]["error"])
    assert server.send("/v2/health/ready")[0] == 200
    server.add("triple", "late")
    assert factor(server, "late") == 3
    (server.folder / "late.pt2").unlink()
    eventually(lambda: json.loads(server.send("/v2/repository/index", b"")[1]) == [])
    assert server.infer("late", tensor())[0] == 404


def test_the_excess_is_refused_and_a_client_that_leaves_frees_its_place(start: Start) -> None:
    server = start(["spin"], "--workers=1", "--max-queue=2")
    body = json.dumps({"inputs": [steps(2**62)]})
    request = f"POST /v2/models/spin/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    def join_the_queue() -> bool:
        is_full = server.metric("foldspar_queued_requests") == 2
        stack.enter_context(server.connect()).sendall(request)
        return is_full

    with ExitStack() as stack:
        # None of these ever ends, so a refusal cannot have waited for one.
        for _ in range(2):
            eventually(join_the_queue)
        status, answer = server.infer("spin", steps(1))
        assert status == 429 and "overloaded" in answer["error"]
    eventually(lambda: server.metric("foldspar_errors_total", cause="withdrawn") == 3)
    assert server.infer("spin", steps(5))[1]["outputs"][0]["data"] == [5]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_accepted_requests_finish(start: Start, stop: signal.Signals) -> None:
    server = start(["slow"], "--workers=1", "--max-batch=1")
    body = json.dumps({"inputs": [ids(7)]})
    with ThreadPoolExecutor(3) as pool, server.connect() as idle, server.connect() as uploading:
        head = f"POST /v2/models/slow/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
        uploading.sendall((head + body[:5]).encode())
        pending = [pool.submit(server.infer, "slow", ids(*[1] * 64)) for _ in range(3)]
        arrived = partial(server.metric, "foldspar_requests_total")
        eventually(lambda: arrived() + server.metric("foldspar_queued_requests") >= 2)
        server.process.send_signal(stop)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        uploading.sendall(body[5:].encode())
        assert b'"data":[7.0,-7.0]' in uploading.makefile("rb").read()
        assert [request.result()[0] for request in pending] == [200] * 3
    assert server.process.wait(30) == 0
