"""Any library's tensors, sent between threads and processes."""

from __future__ import annotations

import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax.numpy
import numpy
import pytest
import tensorflow
import torch
from support import run_python

import foldspar
from foldspar import comm

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/torch_to_tensorflow.py"
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader -n 2".split()
VALUES: Any = numpy.arange(6, dtype=numpy.float32).reshape(2, 3)
MAKERS: dict[Any, Callable[[Any], Any]] = {
    "foldspar": foldspar.tensor,
    "numpy": numpy.array,
    "torch": torch.tensor,
    "jax": jax.numpy.array,
    "tensorflow": tensorflow.constant,
}
MUTABLE = "foldspar", "numpy", "torch"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="local groups need Linux")

Pair = list[comm.Group]


@pytest.fixture
def pair() -> Iterator[Pair]:
    with ThreadPoolExecutor() as pool:
        groups = list(
            pool.map(lambda rank: comm.Group.local(f"pair {os.getpid()}", rank, 2, timeout=30), (0, 1))
        )
    with groups[0], groups[1]:
        yield groups


def assert_holds(x: Any, framework: str, values: Any) -> None:
    assert type(x) is type(MAKERS[framework](values))
    numpy.testing.assert_array_equal(numpy.asarray(x), values, strict=True)


@pytest.mark.parametrize("sender", MAKERS)
def test_any_library_sends_to_any_other(pair: Pair, sender: str) -> None:
    cases: list[Any] = [VALUES, VALUES[:0], numpy.arange(100_000, dtype=numpy.int32)]
    for receiver in MAKERS:
        for values in cases:
            pair[0].send(MAKERS[sender](values), 1, tag=3)
            assert_holds(pair[1].recv(0, 3, framework=receiver), receiver, values)


def test_odd_sources_send_their_values(pair: Pair) -> None:
    cases = [
        (torch.ones(2, requires_grad=True) * 2, [2, 2]),
        (torch.tensor([1j]).conj(), [-1j]),
        (torch.tensor([1j]).conj().imag, [-1]),
        (numpy.arange(3)[::-1], [2, 1, 0]),
        (numpy.float32(3), 3),
        (tensorflow.Variable([4.0]), [4]),
        (foldspar.ones(2, requires_grad=True).bfloat16(), [1, 1]),
    ]
    for x, want in cases:
        pair[0].send(x, 1)
        assert pair[1].recv(0).tolist() == want


@pytest.mark.parametrize("framework", MUTABLE)
def test_a_given_tensor_is_filled_and_its_base_sees_that(pair: Pair, framework: str) -> None:
    base = MAKERS[framework](numpy.zeros((2, 3, 2), numpy.float32))
    first, second = base[..., 0], base[..., 1]
    request = pair[1].irecv(0, 1, out=second)
    assert not request.is_completed()
    for tag in 0, 1:
        pair[0].isend(VALUES + tag, 1, tag).wait()
    assert pair[1].recv(0, out=first) is first
    assert request.is_completed()
    assert_holds(base, framework, numpy.stack([VALUES, VALUES + 1], -1))
    assert request.wait() is second


def test_a_parameter_can_be_received_into_and_autograd_knows(pair: Pair) -> None:
    weight = torch.nn.Parameter(torch.zeros(2, 3))
    loss = weight.square().sum()
    pair[0].send(VALUES, 1)
    assert pair[1].recv(0, out=weight).tolist() == VALUES.tolist()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("framework", MUTABLE)
def test_shared_tensors_are_the_same_memory_at_both_ends(pair: Pair, framework: str) -> None:
    x = comm.share(MAKERS[framework](VALUES))
    pair[0].send(x[1], 1)
    row = pair[1].recv(0, framework="torch")
    row += 10
    assert comm.is_shared(x) and comm.is_shared(row) and not comm.is_shared(VALUES)
    assert_holds(x, framework, VALUES + numpy.float32([[0], [10]]))
    assert foldspar.ones(1).share_memory_().is_shared()


@pytest.mark.parametrize("framework", MAKERS)
def test_collectives_write_in_place_or_answer_in_kind(pair: Pair, framework: str) -> None:
    def play(group: comm.Group) -> None:
        x = MAKERS[framework](VALUES + group.rank)
        assert_holds(group.all_gather(x)[1], framework, VALUES + 1)
        assert_holds(group.all_reduce(x, "avg"), framework, VALUES + 0.5)
        assert_holds(x, framework, VALUES + (0.5 if framework in MUTABLE else group.rank))
        assert_holds(group.broadcast(MAKERS[framework](VALUES + group.rank), 1), framework, VALUES + 1)
        group.barrier()

    with ThreadPoolExecutor() as pool:
        list(pool.map(play, pair))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda g: g.recv(0, out=torch.zeros(3, 2)), RuntimeError, r"sent float32 \[2, 3\].*\[3, 2\]"),
        (lambda g: g.irecv(0, out=numpy.zeros((2, 3))).wait(), RuntimeError, "the target is float64"),
        (lambda g: g.recv(0, out=tensorflow.zeros((2, 3))), TypeError, "cannot be written"),
        (lambda g: g.recv(0, out=numpy.broadcast_to(VALUES, (2, 3))), TypeError, "cannot be written"),
        (lambda g: g.recv(0, out=torch.zeros(1).expand(2, 3)), RuntimeError, "share one address"),
        (lambda g: g.recv(0, framework="mlx"), ValueError, "must be one of"),
        (lambda g: g.recv(0, 1, timeout=0.01), TimeoutError, "tag 1 from rank 0"),
        (lambda g: g.irecv(0, 1).wait(0), TimeoutError, "irecv"),
        (lambda g: g.recv(0, timeout=-1), ValueError, "timeout"),
        (lambda g: g.recv(2), ValueError, "0 to 1"),
        (lambda g: g.send(VALUES, 0, -1), ValueError, "tag"),
        (lambda g: g.send([1], 0), TypeError, "got list"),
        (lambda g: g.all_reduce(VALUES.copy(), "mean"), ValueError, "'avg'"),
        (lambda g: (g.close(), g.recv(0)), ValueError, "closed"),
    ],
)
def test_faults_raise(pair: Pair, call: Callable[[Any], object], error: type[Exception], words: str) -> None:
    pair[0].send(VALUES, 1)
    with pytest.raises(error, match=words):
        call(pair[1])


def test_a_group_that_is_freed_has_left() -> None:
    first, second = comm.Group.in_process(2)
    del first
    gc.collect()
    with pytest.raises(ConnectionError, match="rank 0 has left"):
        second.recv(0)


def test_a_signal_ends_a_wait_and_the_group_goes_on(pair: Pair) -> None:
    # A shell's background jobs start with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            pair[1].recv(0)
    finally:
        signal.signal(signal.SIGINT, handler)
    pair[0].send(VALUES, 1)
    assert pair[1].recv(0).shape == (2, 3)


def test_a_peer_is_seen_to_die_though_its_child_lives() -> None:
    program = """
        import os, signal, foldspar
        name, (idle, _) = f"fork {os.getpid()}", os.pipe()
        rank = int(os.fork() == 0)
        group = foldspar.comm.Group.local(name, rank, 2, timeout=30)
        if rank == 1:
            if os.fork() == 0:
                os.close(_)
                os.read(idle, 1)
            os.kill(os.getpid(), signal.SIGKILL)
        if os.fork() == 0:
            try:
                group.recv(1)
            except RuntimeError as error:
                print("forked" in str(error), flush=True)
            raise SystemExit
        os.wait(), os.wait()
        try:
            group.recv(1)
        except ConnectionError as error:
            print(error)
    """
    assert run_python(program) == "True\nrecv: rank 1 has died"


@pytest.mark.parametrize("launcher", [[], MPIRUN], ids=["local", "mpi"])
def test_the_example_sends_from_pytorch_to_tensorflow(launcher: list[str]) -> None:
    if launcher and not comm.has_mpi():
        with pytest.raises(RuntimeError, match="--features mpi"):
            comm.Group.mpi()
        pytest.skip("the package was built without MPI")
    output = subprocess.check_output([*launcher, sys.executable, EXAMPLE], text=True, timeout=300)
    assert "TensorFlow got [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]" in output
    assert "PyTorch got back [[5.0, 14.0], [14.0, 50.0]]" in output
