"""Tensors, models and folds on a GPU, which may be a software one."""

from __future__ import annotations

import copy
import gc
import pickle
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch
from support import MODELS, assert_same, fold_agrees_with_pytorch
from test_compile import convolutional, text
from test_tensor import run

import foldspar
from foldspar import memory

GPU = "gpu:0"
MAKERS = [torch.tensor, numpy.asarray, jnp.asarray, tf.constant, foldspar.tensor]

pytestmark = pytest.mark.filterwarnings("error:foldspar leaves")


def ones(*sizes: int, **options: Any) -> foldspar.Tensor:
    return foldspar.ones(*sizes, device=GPU, **options)


def allocations() -> int:
    return memory.stats(GPU)["allocations"]


def test_the_gpu_is_listed_and_an_absent_one_is_refused_with_the_list() -> None:
    assert foldspar.devices()[:2] == [foldspar.device("cpu"), foldspar.device("gpu", 0)]
    assert (
        foldspar.find_device("gpu") == foldspar.device(GPU)
        and foldspar.find_device("auto") in foldspar.devices()
    )
    with pytest.raises(RuntimeError, match="gpu:63.*cpu, gpu:0"):
        foldspar.ones(1, device="gpu:63")


@pytest.mark.parametrize(
    "make",
    [
        lambda: foldspar.ones(2, device="gpu"),
        lambda: foldspar.ones(2).to(foldspar.device("gpu")),
        lambda: foldspar.ones(2, dtype=foldspar.int64).to("gpu", foldspar.float32, non_blocking=True),
        lambda: foldspar.ones(2).to(ones(1)),
        lambda: foldspar.ones(2).to_gpu(),
        lambda: foldspar.ones_like(ones(2)),
        lambda: foldspar.tensor([1.0, 1.0], device=GPU),
        lambda: foldspar.tensor(ones(2)),
        lambda: foldspar.as_tensor(torch.ones(2), device=GPU),
        lambda: foldspar.from_dlpack(torch.ones(2), device=GPU),
        lambda: foldspar.from_dlpack(ones(2)),
        lambda: foldspar.move(foldspar.ones(2), "gpu"),
        lambda: foldspar.adopt(ones(2)),
        lambda: ones(1).new_tensor([1, 1]),
        lambda: ones(1).new_ones(2),
        lambda: ones(2).zero_().copy_(foldspar.ones(2)),
        lambda: copy.deepcopy(ones(2)),
        lambda: pickle.loads(pickle.dumps(ones(2))),
    ],
)
def test_a_tensor_lands_on_the_gpu(make: Callable[[], foldspar.Tensor]) -> None:
    x = make()
    foldspar.synchronize()
    assert (x.device, x.is_gpu, x.is_cpu, x.is_cuda) == (foldspar.device(GPU), True, False, False)
    assert repr(x) == "tensor([1., 1.], device='gpu:0')" and repr(x.cpu()) == "tensor([1., 1.])"
    assert x.to("gpu") is x and x.to_gpu() is x


@pytest.mark.parametrize(
    "program",
    [
        "x + y, 2 - x, x @ y, x.softmax(1), x.sum(1), x.max(1), x * torch.tensor(2.), n // 2",
        "x[1], x[:, 1:3], x[i], x[[0, 2], 1], x[x > 0], x[True], x[i.cpu()], x[i[0]]",
        "x[0] = 7; x[1:, ::2] = y[:2]; x[i, i] = -1; x[x > 6] = 0; x.T[1].mul_(2); x.diagonal().fill_(9); x",
        "x.tolist(), y[0].item(), bool(y[0]), float(y[1]), 1 in x, list(y), x.T.cpu().stride()",
        "a = x.data_ptr(); v = x[1]; c = x.clone(); x.add_(1); v, c",
        "for _ in range(3):\n (w * w).sum().backward(); w.data -= .1 * w.grad; w.grad.zero_()\nw",
        "z = w * 2; z[1:].mul_(w[:2]); z.cpu().sum().backward(); w.grad",
        "w.data = w.data.cpu(); w.sum().backward(); w.grad, w.grad.is_cpu",
    ],
)
def test_a_program_gives_pytorchs_result(program: str) -> None:
    moved = "x, y, n, i = (t.to('gpu') for t in (x, y, n, i)); w = w.detach().to('gpu').requires_grad_()\n"
    assert_same(run(moved + program, foldspar), run(program, torch))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x + foldspar.ones(2), RuntimeError, "gpu:0 and cpu"),
        (lambda x: foldspar.tensor(1.0).add_(x[0]), RuntimeError, "cpu and gpu:0"),
        (lambda x: foldspar.neg(x, out=foldspar.empty(0)), RuntimeError, "cpu and gpu:0"),
        (lambda x: setattr(x, "grad", foldspar.ones(2)), RuntimeError, "on cpu"),
        (lambda x: x[foldspar.tensor([5], device=GPU)].tolist(), IndexError, "5"),
        (lambda x: x.numpy(), TypeError, r"cpu\(\)"),
        (numpy.asarray, TypeError, r"cpu\(\)"),
        (memoryview, BufferError, r"cpu\(\)"),
        (numpy.from_dlpack, BufferError, r"cpu\(\)"),
        (torch.from_dlpack, BufferError, r"cpu\(\)"),
        (lambda x: numpy.from_dlpack(x, device="cpu", copy=False), BufferError, "allow a copy"),
        (lambda x: foldspar.from_dlpack(x, device="cpu", copy=False), BufferError, "allow a copy"),
        (lambda x: foldspar.convert(x, "torch", copy=False), BufferError, "allow a copy"),
        (lambda x: foldspar.move(torch.ones(2), "gpu"), RuntimeError, "torch cannot address"),
        (lambda x: foldspar.load(MODELS / "mlp.pt2")(x.new_ones(3, 4)), RuntimeError, "cpu and gpu:0"),
    ],
)
def test_what_needs_the_host_or_one_device_refuses(call: Any, error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        call(ones(2))


@pytest.mark.parametrize(
    "fetch",
    [
        lambda x: x.numpy(force=True),
        lambda x: numpy.from_dlpack(x, device="cpu"),
        lambda x: foldspar.from_dlpack(x, device="cpu"),
        lambda x: foldspar.convert(x, "torch"),
        lambda x: foldspar.convert(x, "tensorflow"),
        lambda x: x.to("cpu", non_blocking=True),
    ],
)
def test_the_host_gets_a_copy_when_it_asks(fetch: Any) -> None:
    x = foldspar.arange(6.0, device=GPU).view(2, 3)
    fetched = fetch(x.T[1:])
    x.zero_()
    assert numpy.asarray(fetched).tolist() == [[1, 4], [2, 5]]


def test_each_device_has_its_own_figures_and_limit() -> None:
    gc.collect()
    before = [memory.stats(device)["allocated"] for device in ("cpu", GPU)]
    x = ones(1000)
    assert [memory.stats(device)["allocated"] for device in ("cpu", GPU)] == [before[0], before[1] + x.nbytes]
    memory.empty_cache(GPU)
    memory.set_limit(memory.stats(GPU)["reserved"], GPU)
    try:
        assert memory.stats()["limit"] is None
        with pytest.raises(foldspar.OutOfMemoryError, match="limit"):
            ones(100_000_000)
    finally:
        memory.set_limit(None, GPU)
    del x
    memory.reset_peak_stats(GPU)
    assert memory.stats(GPU)["max_allocated"] == before[1]


@pytest.mark.parametrize("make", MAKERS)
def test_a_model_on_the_gpu_answers_in_kind(make: Callable[[Any], Any]) -> None:
    array = numpy.linspace(-1, 1, 12, dtype=numpy.float32).reshape(3, 4)
    model, want = foldspar.load(MODELS / "mlp.pt2", device="gpu"), foldspar.load(MODELS / "mlp.pt2")(array)
    x, before = make(array), allocations()
    got = model(x)
    assert type(got) is type(x) and allocations() > before
    numpy.testing.assert_allclose(got, want, atol=1e-5)
    assert model(foldspar.tensor(array, device=GPU)).device == model.device == foldspar.device(GPU)


@pytest.mark.parametrize("make", [convolutional, text])
def test_torch_compile_trains_and_infers_on_the_gpu(make: Callable[[], tuple[Any, torch.Tensor]]) -> None:
    torch.compiler.reset()
    torch.manual_seed(0)
    plain, x = make()
    twin, before, found = copy.deepcopy(plain), allocations(), []
    for model in plain, torch.compile(twin, backend="foldspar", options={"device": "gpu"}):
        outputs = []
        for _ in range(2):
            model.train()(x).square().mean().backward()
            for weight in model.parameters():
                weight.data -= 0.1 * weight.grad
            with torch.no_grad():
                outputs.append(model.eval()(x))
        found.append((outputs, [weight.grad for weight in model.parameters()]))
    torch.testing.assert_close(found[1], found[0], atol=1e-4, rtol=1e-4)
    assert allocations() > before


def test_a_fold_runs_on_the_gpu() -> None:
    fold_agrees_with_pytorch(GPU)


def test_the_default_device_takes_new_tensors_but_not_results_from_the_cpu() -> None:
    on_cpu = foldspar.eye(2)
    foldspar.set_default_device(GPU)
    try:
        x = foldspar.randn(2, 2, generator=foldspar.Generator())
        made = x, foldspar.tensor([1.0]), foldspar.arange(2), foldspar.linalg.svdvals(x)
        kept = on_cpu + 1, on_cpu.tril(), foldspar.linalg.qr(on_cpu).Q, copy.deepcopy(on_cpu)
    finally:
        foldspar.set_default_device(None)
    assert [{str(x.device) for x in group} for group in (made, kept)] == [{GPU}, {"cpu"}]
