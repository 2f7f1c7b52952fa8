"""`adopt`, `move` and `foldspar.memory`."""

from __future__ import annotations

import copy
import gc
import resource
import sys
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch
from support import allocated

import foldspar
from foldspar import memory


@pytest.fixture(autouse=True)
def tidy() -> Iterator[None]:
    gc.collect()
    yield
    memory.set_limit(None)
    memory.set_allocator("caching")


def test_an_adopted_tensor_keeps_its_identity_and_its_views() -> None:
    x, before = torch.arange(6.0), allocated()
    view, old = x.view(2, 3).narrow(1, 1, 2), x.data_ptr()
    assert foldspar.adopt(view) is view
    assert x.data_ptr() != old and allocated() == before + 24
    new = x.data_ptr()
    foldspar.adopt(x).add_(1)
    assert (view.tolist(), x.data_ptr()) == ([[2, 3], [5, 6]], new)
    with pytest.raises(RuntimeError, match="not resizable"):
        x.untyped_storage().resize_(100)
    del x, view
    assert allocated() == before


def test_adopting_lets_the_old_memory_go() -> None:
    array = numpy.ones(3)
    alive, x = weakref.ref(array), torch.from_numpy(array)
    del array
    foldspar.adopt(x)
    assert alive() is None and x.tolist() == [1, 1, 1]


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


# So many floats that freeing them unmaps them.
MANY = 10_000_000
BORROWERS = [torch.Tensor.numpy, foldspar.from_dlpack, numpy.from_dlpack, torch.from_dlpack, jnp.from_dlpack]


@pytest.mark.parametrize("borrow", BORROWERS)
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[16:], lambda x: x.detach()])
def test_an_earlier_borrower_keeps_the_old_memory(borrow: Callable[[Any], Any], part: Any) -> None:
    x = torch.ones(MANY)
    earlier = borrow(part(x))
    foldspar.adopt(x).zero_()
    del x
    memory.empty_cache()
    assert earlier[-1] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("borrow", [None, *BORROWERS[:3]])
def test_the_old_memory_goes_with_its_last_borrower_and_views_do_not_keep_it(borrow: Any) -> None:
    x = torch.ones(MANY)
    others = [x[1:], x.detach(), torch.ones(1).to_sparse().values()] if borrow is None else [borrow(x)]
    memory.empty_cache()
    before = resident()
    foldspar.adopt(x)
    if borrow is not None:
        others.clear()
        memory.empty_cache()
    assert resident() - before < x.nbytes / 2


def test_a_module_adopted_in_mid_step_trains_as_before() -> None:
    plain = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4))
    plain[2].weight = plain[0].weight
    adopted, x, before = copy.deepcopy(plain), torch.randn(8, 4), allocated()
    for model in plain, adopted:
        optimiser = torch.optim.Adam(model.parameters(), 0.1)
        for step in range(3):
            loss = model(x).square().mean()
            if model is adopted and step == 1:
                assert foldspar.adopt(model) is model
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    assert adopted[2].weight is adopted[0].weight
    assert allocated() - before == sum(x.nbytes for x in [*adopted.parameters(), *adopted.buffers()])
    torch.testing.assert_close(adopted.state_dict(), plain.state_dict())


@pytest.mark.parametrize("make", [torch.ones, numpy.ones, jnp.ones, tf.ones, foldspar.ones])
@pytest.mark.parametrize("take", [foldspar.adopt, lambda x: foldspar.move(x, "cpu")])
def test_the_result_is_of_the_same_library_in_foldspars_memory(make: Any, take: Any) -> None:
    x = make((16, 4))
    before = allocated()
    result = take(x)
    assert type(result) is type(x) and numpy.array_equal(result, x)
    assert isinstance(x, foldspar.Tensor) or allocated() - before == numpy.asarray(x).nbytes


def test_gradients_pass_through_a_move() -> None:
    x = torch.ones(2, requires_grad=True)
    foldspar.move(x, torch.device("cpu")).mul(3).sum().backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: foldspar.adopt([1]), TypeError),
        (lambda: foldspar.adopt(torch.ones(1).to_sparse()), RuntimeError),
        (lambda: foldspar.adopt(torch.ones(1, device="meta")), RuntimeError),
        (lambda: foldspar.adopt(torch.ones(1).share_memory_()), RuntimeError),
        (lambda: foldspar.move(torch.ones(1), "tpu"), RuntimeError),
        (lambda: memory.stats("gpu:63"), RuntimeError),
        (lambda: memory.stats(0.5), TypeError),  # type: ignore[arg-type]
        (lambda: memory.set_limit(-1), ValueError),
        (lambda: memory.set_allocator("other"), ValueError),  # type: ignore[arg-type]
    ],
)
def test_bad_input_is_refused(call: Callable[[], object], error: type[Exception]) -> None:
    with pytest.raises(error):
        call()


def test_the_limit_refuses_and_leaves_a_tensor_as_it_was() -> None:
    x = torch.ones(2_000_000)
    memory.empty_cache()
    memory.set_limit(memory.stats()["reserved"] + 1_000_000)
    for call in lambda: foldspar.ones(2_000_000), lambda: foldspar.adopt(x):
        with pytest.raises(foldspar.OutOfMemoryError, match="limit"):
            call()
    assert x.sum() == 2_000_000


@pytest.mark.parametrize(("allocator", "is_kept"), [("caching", True), ("plain", False)])
def test_only_the_caching_allocator_keeps_freed_memory(allocator: Any, is_kept: bool) -> None:
    memory.set_allocator(allocator)
    memory.empty_cache()
    memory.reset_peak_stats()
    before = memory.stats()
    foldspar.ones(1_000_000)
    after = memory.stats()
    assert after["max_allocated"] - before["allocated"] >= 4_000_000
    assert (after["reserved"] > before["reserved"]) == is_kept


def test_a_pytorch_that_cannot_swap_bytes_adopts_by_repointing(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("foldspar._borrowers.CAN_SWAP", False)
    module = torch.nn.Linear(8, 8)
    optimizer, row = torch.optim.SGD(module.parameters(), 1.0), module.weight.detach()[1]
    gc.collect()
    want, before = row - 1, allocated()
    assert foldspar.adopt(foldspar.adopt(module)) is module and allocated() == before + 4 * (64 + 8)
    module(torch.ones(8)).sum().backward()
    optimizer.step()
    assert torch.equal(row, want)

    other = torch.nn.Linear(2, 2)
    loss = other(torch.ones(3, 2, requires_grad=True)).sum()
    with pytest.raises(RuntimeError, match="a graph"):
        foldspar.adopt(other)
    loss.backward()
