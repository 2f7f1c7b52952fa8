"""Triton's own client, unchanged."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from served import Server, Start
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

X: Any = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture
def client(server: Server) -> Iterator[Any]:
    with InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=16) as connected:
        yield connected


def given(name: str, array: Any, binary: bool = True) -> Any:
    return InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
        array, binary
    )


def test_health_and_metadata(client: Any) -> None:
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("double") and client.is_model_ready("double", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("double", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    port = {"datatype": "FP32", "shape": [-1, 4]}
    assert client.get_model_metadata("double") == {
        "name": "double",
        "versions": ["1"],
        "platform": "foldspar",
        "inputs": [{"name": "x"} | port],
        "outputs": [{"name": "output_0"} | port, {"name": "output_1"} | port],
    }
    assert client.get_model_config("double")["input"] == [
        {"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 4]}
    ]
    assert {"name": "echo", "version": "1", "state": "READY"} in client.get_model_repository_index()
    assert {"double", "echo"} < {it["name"] for it in client.get_inference_statistics()["model_stats"]}


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
def test_every_datatype_comes_back_exactly(client: Any, binary_in: bool, binary_out: bool) -> None:
    arrays, inputs = [], []
    for port in client.get_model_metadata("echo")["inputs"]:
        dtype, values = np.dtype(triton_to_np_dtype(port["datatype"])), [0.1, -np.inf, np.nan]
        if dtype.kind in "iu":
            values = [np.iinfo(dtype).min, 1, np.iinfo(dtype).max]
        arrays.append(np.array([1, 0, 1] if dtype.kind == "b" else values, dtype))
        # The client sends and reads bfloat16 only as bytes.
        inputs.append(given(port["name"], arrays[-1], binary_in or port["datatype"] == "BF16"))
    outputs = [
        InferRequestedOutput(f"output_{at}", binary_out or it.datatype() == "BF16")
        for at, it in enumerate(inputs)
    ]
    result = client.infer("echo", inputs[::-1], outputs=outputs[::-1])
    assert len(arrays) == 10
    for at, array in enumerate(arrays):
        got = result.as_numpy(f"output_{at}")
        assert (got.dtype, got.tobytes()) == (array.dtype, array.tobytes())


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_request_may_be_compressed_and_keeps_its_id(client: Any, compression: str | None) -> None:
    result = client.infer(
        "double", [given("x", X)], "1", request_id="ü", request_compression_algorithm=compression
    )
    assert result.get_response()["id"] == "ü"
    assert (result.as_numpy("output_1") == 2 * X).all()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("rows", [0, 200_000])
def test_a_request_may_be_empty_or_large(client: Any, rows: int, binary: bool) -> None:
    x = np.random.default_rng(0).standard_normal((rows if binary else rows // 20, 4), np.float32)
    result = client.infer(
        "double", [given("x", x, binary)], outputs=[InferRequestedOutput("output_1", binary)]
    )
    assert np.array_equal(result.as_numpy("output_1"), 2 * x) and result.as_numpy("output_0") is None


def test_classification_names_the_highest_scores(client: Any) -> None:
    result = client.infer(
        "double", [given("x", X)], outputs=[InferRequestedOutput("output_0", class_count=2)]
    )
    assert result.as_numpy("output_0").tolist() == [
        [b"6.000000:3", b"4.000000:2"],
        [b"14.000000:3", b"12.000000:2"],
    ]


def test_an_error_reaches_the_client_with_its_cause(client: Any) -> None:
    with pytest.raises(InferenceServerException, match=r"\[400\].*got shape \[4, 2\]"):
        client.infer("double", [given("x", X.reshape(4, 2))])
    with pytest.raises(InferenceServerException, match=r'\[404\] there is no model "absent"'):
        client.infer("absent", [given("x", X)])
    with pytest.raises(InferenceServerException, match=r"\[504\].*timeout"):
        client.infer("spin", [given("steps", np.array(2**62))], timeout=20_000)
    assert client.infer("spin", [given("steps", np.array(7))]).as_numpy("output_0") == 7


def test_concurrent_requests_are_batched_and_a_bad_one_fails_alone(start: Start) -> None:
    server = start(["slow"], "--workers=1", "--latency-budget=10")
    with InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=24) as client:
        first = client.async_infer("slow", [given("ids", np.ones((4, 16), np.int64))])
        pending = [
            (at % 11, client.async_infer("slow", [given("ids", np.array([[at % 11]]))])) for at in range(22)
        ]
        first.get_result()
        for value, request in pending:
            if value == 10:
                with pytest.raises(InferenceServerException, match=r"\[400\].*10"):
                    request.get_result()
            else:
                assert request.get_result().as_numpy("output_0").tolist() == [[[value, -value]]]
        stats = client.get_inference_statistics("slow")["model_stats"][0]
    assert stats["execution_count"] < stats["inference_count"] == 21
    assert server.metric("foldspar_requests_total", model="slow") == 23
    assert server.metric("foldspar_errors_total", model="slow", cause="invalid") == 2
    assert server.metric("foldspar_batch_size_sum") == server.metric("foldspar_queue_seconds_count") == 21
    assert server.metric("foldspar_compute_seconds_bucket", le="+Inf") == stats["execution_count"]
    assert server.metric("foldspar_memory_allocated_bytes", device="cpu") > 0
