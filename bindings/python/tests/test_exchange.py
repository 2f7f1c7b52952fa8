"""DLPack and the buffer protocol, against the real frameworks."""

from __future__ import annotations

import gc
import hashlib
import io
import threading
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch
from support import allocated

import foldspar
from foldspar._exchange import Framework

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()
FRAMEWORKS: list[Framework] = ["numpy", "torch", "jax", "tensorflow"]
LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "offset": lambda x: x[1:],
    "gaps": lambda x: x[:, 1::2],
    "0-dim": lambda x: x[1, 1, ...],
    "empty": lambda x: x[:0],
}


def address(x: Any) -> int:
    if isinstance(x, numpy.ndarray):
        return x.ctypes.data
    if isinstance(x, tf.Tensor):
        return torch.from_dlpack(tf.experimental.dlpack.to_dlpack(x)).data_ptr()
    return x.data_ptr() if hasattr(x, "data_ptr") else x.unsafe_buffer_pointer()


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_round_trip_keeps_the_address_and_the_values(framework: Framework, dtype: str) -> None:
    x = foldspar.tensor([[0, 1, 1], [1, 0, 1]]).to(getattr(foldspar, dtype))
    if (framework, dtype) == ("numpy", "bfloat16"):
        with pytest.raises(TypeError, match="bfloat16"):
            x.numpy()
        return
    with jax.enable_x64():
        theirs = foldspar.convert(x, framework, copy=False)
        back = foldspar.from_dlpack(theirs, copy=False)
        again = foldspar.convert(back, framework, copy=False)
    assert dtype in str(theirs.dtype)
    assert address(theirs) == back.data_ptr() == address(again) == x.data_ptr()
    assert (back.dtype, back.tolist()) == (x.dtype, x.tolist())


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), lambda x: x[::-1, ::-2]], ids=[*LAYOUTS, "reversed"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_any_layout_reaches_any_framework(layout: Callable[[Any], Any], framework: Framework) -> None:
    array = layout(numpy.arange(12, dtype=numpy.float32).reshape(3, 4))
    x = foldspar.from_dlpack(array)
    assert array.size == 0 or x.data_ptr() == address(array)
    theirs = foldspar.convert(x, framework)
    assert numpy.array_equal(numpy.asarray(theirs + 1), array + 1)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("borrow", [torch.from_dlpack, numpy.from_dlpack, numpy.asarray])
def test_each_side_sees_the_others_writes(layout: Callable[[Any], Any], borrow: Callable[[Any], Any]) -> None:
    x, want = foldspar.zeros(3, 4), numpy.zeros((3, 4))
    theirs = borrow(layout(x))
    theirs += 1
    x.mul_(3)
    layout(want)[...] = 3
    assert x.tolist() == want.tolist() and theirs.tolist() == layout(want).tolist()


def test_a_borrowers_write_reaches_neither_a_clone_nor_a_saved_value() -> None:
    x, w = foldspar.ones(2), foldspar.ones(2, requires_grad=True)
    clone, product = x.clone(), (x * w).sum()
    x.numpy()[:] = 5
    product.backward()
    assert w.grad is not None
    assert (x.tolist(), clone.tolist(), w.grad.tolist()) == ([5, 5], [1, 1], [1, 1])


@pytest.mark.parametrize(
    ("framework", "layout"), [("tensorflow", "transposed"), ("tensorflow", "offset"), ("jax", "gaps")]
)
def test_a_needed_copy_is_refused_when_forbidden(framework: Framework, layout: str) -> None:
    with pytest.raises(BufferError, match="allow a copy"):
        foldspar.convert(LAYOUTS[layout](foldspar.zeros(3, 4)), framework, copy=False)


def test_copy_true_always_copies() -> None:
    x = foldspar.ones(4)
    copies = [
        foldspar.from_dlpack(x, copy=True),
        numpy.from_dlpack(x, copy=True),
        torch.from_dlpack(x, copy=True),
    ]
    copies += [foldspar.convert(x, framework, copy=True) for framework in FRAMEWORKS]
    x.zero_()
    assert all(numpy.asarray(copy).sum() == 4 for copy in copies)


@pytest.mark.parametrize("make", [jnp.ones, tf.ones, lambda n: numpy.broadcast_to(numpy.ones(n), n)])
def test_read_only_memory_is_never_written(make: Callable[[int], Any]) -> None:
    theirs = make(3)
    x = foldspar.from_dlpack(theirs)
    assert not numpy.from_dlpack(x).flags.writeable and memoryview(x).readonly
    x[1:].add_(1)
    assert (x.tolist(), numpy.asarray(theirs).tolist()) == ([1, 2, 2], [1, 1, 1])


def test_a_legacy_capsule_of_read_only_memory_is_a_copy() -> None:
    x = foldspar.from_dlpack(numpy.frombuffer(bytes(8)))
    assert torch.from_dlpack(x.__dlpack__()).data_ptr() != x.data_ptr()
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


def test_unaligned_elements_are_copied_if_that_is_allowed() -> None:
    array = numpy.frombuffer(b"\0" + numpy.arange(3.0).tobytes(), offset=1)
    assert foldspar.from_dlpack(array).tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="aligned"):
        foldspar.from_dlpack(array, copy=False)


def test_lazy_conjugates_and_negations_cross_as_their_values() -> None:
    assert torch.from_dlpack(foldspar.tensor([1 + 2j]).conj()).tolist() == [1 - 2j]
    assert foldspar.from_dlpack(torch.tensor([1 + 2j]).conj().imag).tolist() == [-2]


@pytest.mark.parametrize(
    ("version", "name"), [(None, '"dltensor"'), ((0, 8), '"dltensor"'), ((1, 9), "_versioned")]
)
def test_a_capsule_is_consumed_once(version: tuple[int, int] | None, name: str) -> None:
    capsule = foldspar.ones(2).__dlpack__(max_version=version, dl_device=(1, 0))
    assert name in repr(capsule)
    assert foldspar.from_dlpack(capsule).tolist() == [1, 1]
    for consume in foldspar.from_dlpack, torch.from_dlpack:
        with pytest.raises(RuntimeError, match="consumed"):
            consume(capsule)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: foldspar.ones(1).__dlpack__(stream=1), ValueError),
        (lambda: foldspar.ones(1).__dlpack__(dl_device=(2, 0)), BufferError),
        (lambda: foldspar.ones(1, requires_grad=True).__dlpack__(), BufferError),
        (lambda: foldspar.from_dlpack([1]), RuntimeError),
        (lambda: foldspar.from_dlpack(numpy.ones(1, numpy.uint32)), BufferError),
        (lambda: foldspar.from_dlpack(numpy.ones(1), device="cuda"), RuntimeError),
        (lambda: foldspar.convert(numpy.ones(1), "mlx"), ValueError),  # type: ignore[arg-type]
        (lambda: memoryview(foldspar.ones(1).bfloat16()), BufferError),
        (lambda: hashlib.sha256(foldspar.ones(2, 2).T), BufferError),
    ],
)
def test_what_cannot_be_exchanged_is_refused(call: Callable[[], object], error: type[Exception]) -> None:
    with pytest.raises(error):
        call()


@pytest.mark.parametrize("shape", [(4,), (0, 3)])
def test_borrowed_memory_lives_until_its_last_view_goes_on_any_thread(shape: tuple[int, ...]) -> None:
    array = numpy.ones(shape)
    alive, views = weakref.ref(array), [foldspar.from_dlpack(array)[1:]]
    del array
    assert alive() is not None
    thread = threading.Thread(target=views.clear)
    thread.start()
    thread.join()
    assert alive() is None


@pytest.mark.parametrize(
    "borrow", [torch.from_dlpack, numpy.from_dlpack, memoryview, foldspar.Tensor.__dlpack__]
)
def test_lent_memory_lives_as_long_as_its_borrower(borrow: Callable[[Any], Any]) -> None:
    gc.collect()
    before = allocated()
    theirs = borrow(foldspar.ones(1000))
    assert allocated() == before + 4000
    del theirs
    assert allocated() == before


def test_chained_round_trips_hold_no_earlier_tensor() -> None:
    x = torch.from_dlpack(foldspar.ones(2))
    for _ in range(3):
        earlier, x = weakref.ref(x.untyped_storage()), torch.from_dlpack(foldspar.from_dlpack(x))
        assert earlier() is None


def test_the_buffer_protocol_reads_and_writes() -> None:
    x = foldspar.zeros(2, 3, dtype=foldspar.int16)
    view = memoryview(x.T)
    assert (view.format, view.shape, view.strides, view.readonly) == ("h", (3, 2), (2, 6), False)
    io.BytesIO(numpy.arange(6, dtype=numpy.int16).tobytes()).readinto(x)
    assert view.tolist() == x.T.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert x.__array__(numpy.float64).dtype == numpy.float64
