"""Requests that are wrong, too large or too slow, and names that are not plain."""

import codecs
import gzip
import json
import shutil
import struct
import subprocess
import time
from contextlib import ExitStack

import pytest
from served import COMMAND, MODELS, Server, Start, eventually, ids, tensor

INFER = "/v2/models/double/infer"
LENGTH = "Inference-Header-Content-Length"
FLOATS = struct.pack("<4f", 1, 2, 3, 4)


def body(*inputs: object, **fields: object) -> bytes:
    return json.dumps({"inputs": inputs} | fields).encode()


def head(length: int) -> bytes:
    return f"POST {INFER} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n".encode()


BAD_BODIES = {
    "empty": (b"", "malformed"),
    "cut short": (body(tensor())[:-3], "malformed"),
    "trailing text": (body(tensor()) + b"}", "malformed"),
    "not UTF-8": (b'{"inputs": [{"name": "\xff"}]}', "malformed"),
    "not an object": (b"3", "an object with `inputs`"),
    "no inputs field": (b"{}", "missing field `inputs`"),
    "no input": (body(), '"x" is missing'),
    "wrong name": (body(tensor(name="y")), '"y": there is none of that name'),
    "a huge name": (body(tensor(name="y" * 100_000)), "yyy"),
    "twice": (body(tensor(), tensor()), "twice"),
    "wrong datatype": (body(tensor(datatype="INT64")), "which is FP32"),
    "wrong shape": (body(tensor(shape=[2, 2])), "got shape [2, 2]"),
    "negative size": (body(tensor(shape=[-1, 4])), "each 0 or more"),
    "huge size": (body(tensor(shape=[2**62, 4])), "has 4 elements"),
    "long shape": (body(tensor(shape=[1] * 10_000)), "64 dimensions"),
    "too few": (body(tensor([1, 2, 3])), "has 3 elements"),
    "too many": (body(tensor([1] * 5)), "more elements"),
    "ragged": (body(tensor([[1, 2], [3, 4]])), "neither flat nor nested"),
    "half flat": (body(tensor([[1, 2, 3, 4], 5, 6, 7, 8], shape=[2, 4])), "neither flat nor nested"),
    "text": (body(tensor([1, 2, 3, "4"])), "datatype FP32"),
    "null": (body(tensor([1, 2, 3, None])), "datatype FP32"),
    "no data": (body(tensor(None)), "either `data`"),
    "deep": (b'{"other": ' + b"[" * 100_000, "32 levels"),
    "many objects": (body(*[{}] * 5000), "too many objects"),
    "long id": (body(tensor(), id="i" * 1025), "the limit is 1024 bytes"),
    "wrong output": (body(tensor(), outputs=[{"name": "y"}]), 'no output "y"'),
    "output twice": (body(tensor(), outputs=[{"name": "output_0"}] * 2), "twice"),
    "shared memory": (body(tensor(parameters={"shared_memory_region": "a"})), "shared memory"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_gets_a_400_that_names_the_cause(server: Server, case: str) -> None:
    status, answer = server.send(INFER, BAD_BODIES[case][0])
    assert status == 400 and BAD_BODIES[case][1] in json.loads(answer)["error"] and len(answer) < 4000
    assert server.infer("double", tensor([[1, 2, 3, 4]]))[1]["outputs"][0]["data"] == [2, 4, 6, 8]


@pytest.mark.parametrize(
    ("value", "cause"),
    [(10, "out of range"), (-1, "out of range"), (2**63, "datatype INT64"), (1.5, "datatype INT64")],
)
def test_a_bad_index_gets_a_400(server: Server, value: int, cause: str) -> None:
    status, answer = server.infer("lookup", ids(value))
    assert status == 400 and cause in answer["error"]


def test_a_small_request_cannot_ask_for_a_vast_answer(server: Server) -> None:
    status, answer = server.infer("lookup", ids() | {"shape": [10**9, 0]})
    assert status == 400 and "is empty" in answer["error"]


@pytest.mark.parametrize(
    ("size", "data", "length", "cause"),
    [
        (16, FLOATS[:8], None, "8 bytes of the body are left"),
        (8, FLOATS[:8], None, "takes 16"),
        (16, FLOATS + b"!", None, "1 bytes that no"),
        (16, FLOATS, "9999", "the body has"),
        (16, FLOATS, "-1", "not a length"),
    ],
)
def test_binary_lengths_must_agree(
    server: Server, size: int, data: bytes, length: str | None, cause: str
) -> None:
    text = body(tensor(None, parameters={"binary_data_size": size}))
    status, answer = server.send(INFER, text + data, {LENGTH: length or str(len(text))})
    assert status == 400 and cause in json.loads(answer)["error"]


def test_a_body_may_start_with_a_byte_order_mark(server: Server) -> None:
    assert server.send(INFER, codecs.BOM_UTF8 + body(tensor()))[0] == 200


def test_a_model_may_have_the_name_of_a_route(start: Start) -> None:
    server = start([])
    server.add("double", "stats")
    assert json.loads(server.send("/v2/models/stats")[1])["name"] == "stats"


def test_a_body_without_json_is_the_only_input(server: Server) -> None:
    status, answer = server.send(INFER, FLOATS * 2, {LENGTH: "0"})
    assert (
        status == 200 and b'"shape":[2,4]' in answer and answer.endswith(struct.pack("<4f", 2, 4, 6, 8) * 4)
    )
    assert server.send(INFER, FLOATS + b"!", {LENGTH: "0"})[0] == 400


@pytest.mark.parametrize(("path", "status"), [("/v3", 404), (INFER, 405), ("/v2/models/%ff", 400)])
def test_a_wrong_route_gets_the_protocols_error(server: Server, path: str, status: int) -> None:
    got, answer = server.send(path)
    assert got == status and list(json.loads(answer)) == ["error"]


def test_a_body_past_the_limit_gets_a_413_however_it_comes(start: Start) -> None:
    server, large = start(["double"], "--max-body=10000"), b" " * 5_000_000
    for content, headers in [
        (large, {}),
        (iter([large]), {}),
        (gzip.compress(large), {"Content-Encoding": "gzip"}),
    ]:
        status, answer = server.send(INFER, content, headers)
        assert status == 413 and b"10000 bytes" in answer
    with server.connect() as connection:
        connection.sendall(head(10**15))
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert server.send(INFER, b"not gzip", {"Content-Encoding": "gzip"})[0] == 400
    assert server.send(INFER, b"", {"Content-Encoding": "br"})[0] == 415
    assert server.send("/v2", None, {"Long": "a" * 70_000})[0] == 431


def test_slow_clients_are_cut_off_and_hold_up_nobody(start: Start) -> None:
    server = start(["double"], "--client-timeout=1", "--log=debug")
    with ExitStack() as stack:
        silent, in_head, dripping, deaf = (stack.enter_context(server.connect()) for _ in range(4))
        in_head.sendall(head(10)[:20])
        deaf.sendall(head(16_000_000)[:-2] + f"{LENGTH}: 0\r\n\r\n".encode() + bytes(16_000_000))
        dripping.sendall(head(1000))
        assert server.infer("double", tensor())[0] == 200
        for _ in range(30):
            dripping.sendall(b" ")
            time.sleep(0.05)
        dripping.settimeout(0.5)
        assert dripping.recv(12) == b"HTTP/1.1 408"
        assert silent.recv(1) == in_head.recv(1) == b""
        eventually(lambda: "error writing" in server.log.read_text())
        assert len(deaf.makefile("rb").read()) < 32_000_000


def test_unread_responses_count_against_the_memory_for_bodies(start: Start) -> None:
    server, rows = start(["double"], "--client-timeout=600"), bytes(60_000_000)
    request = head(len(rows))[:-2] + f"{LENGTH}: 0\r\n\r\n".encode() + rows

    def leave_unread() -> bytes:
        connection = stack.enter_context(server.connect())
        connection.sendall(request)
        return connection.recv(12)

    with ExitStack() as stack:
        # Each response has 120 MB.
        statuses = [leave_unread() for _ in range(5)]
        assert statuses[0] == b"HTTP/1.1 200" and statuses[-1] == b"HTTP/1.1 503"
    eventually(lambda: server.send(INFER, rows, {LENGTH: "0"})[0] == 200)


def test_a_request_past_the_memory_limit_gets_a_503_and_the_next_its_answer(start: Start) -> None:
    server = start(["double"], "--max-memory=30000000")
    status, answer = server.send(INFER, bytes(16_000_000), {LENGTH: "0"})
    assert status == 503 and "the limit is" in json.loads(answer)["error"]
    assert server.infer("double", tensor())[0] == 200


def test_connections_past_the_limit_get_a_503(start: Start) -> None:
    server = start([], "--max-connections=4")
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(server.connect())
        status, answer = server.send("/v2")
        assert status == 503 and "too many connections" in json.loads(answer)["error"]
    eventually(lambda: server.send("/v2")[0] == 200)


def test_a_name_cannot_reach_outside_the_directory(start: Start) -> None:
    server = start(["double"])
    shutil.copy(MODELS / "triple.pt2", server.folder.parent / "outside.pt2")
    for name in [
        "../outside",
        str(server.folder.parent / "outside"),
        "../models/double",
        "double.pt2",
        "double\0",
    ]:
        assert server.infer(name, tensor())[0] == 404
    assert server.send("/v2/models/../outside/infer", body(tensor()))[0] == 404


def test_a_name_stays_text_in_the_logs_and_the_metrics(start: Start) -> None:
    server, name = start([], "--log=debug"), 'a"} 1\nforged{b="\\\x1b[2J'
    server.add("double", name)
    assert server.infer(name, tensor())[1]["model_name"] == name
    assert server.infer(name, tensor(name=name))[0] == 400
    (server.folder / f"{name}.pt2").write_bytes(b"bad")
    eventually(lambda: "kept the old version" in server.log.read_text())
    assert server.metric("foldspar_requests_total", model=name.replace("\x1b", r"\u001b")) == 2
    for text in server.log.read_text(), server.send("/metrics")[1].decode():
        assert "\nforged" not in text and "\x1b" not in text


def test_a_token_guards_all_but_the_health_checks(start: Start) -> None:
    server = start(["double"], "--token=secret")
    for path, content in [
        ("/", None),
        ("/metrics", None),
        ("/v2/models/double", None),
        (INFER, body(tensor())),
    ]:
        for wrong in "", "Bearer", "Bearer secre", "Bearer secrets", "Basic secret":
            status, answer = server.send(path, content, {"Authorization": wrong})
            assert status == 401 and b"double" not in answer
        assert server.send(path, content, {"Authorization": "Bearer secret"})[0] == 200
    assert server.send("/v2/health/live")[0] == 200 and "secret" not in server.log.read_text()


def test_a_start_that_cannot_work_says_why(server: Server) -> None:
    folder = str(server.folder)
    for arguments, cause in [
        ([f"{folder}/absent", "--port=0"], "absent"),
        ([folder, f"--port={server.port}"], "cannot listen"),
        ([folder, "--port=0", "--token="], "token"),
        ([folder, "--port=0", "--workers=0"], "0 workers"),
        ([folder, "--timeout=-1"], "seconds"),
    ]:
        ended = subprocess.run([COMMAND, "serve", *arguments], capture_output=True, text=True, timeout=60)
        assert ended.returncode != 0 and cause in ended.stderr
