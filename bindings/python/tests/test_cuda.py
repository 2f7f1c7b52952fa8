"""CUDA memory with other libraries. All but the first tests need a GPU: see `scripts/check-gpu`."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable
from typing import Any

import numpy
import pytest
import torch
from support import run_python

import foldspar
from foldspar import comm, cuda

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

needs_gpu = pytest.mark.skipif(
    not (os.environ.get("FOLDSPAR_TEST_CUDA") or cuda.is_available()), reason="there is no CUDA device"
)


def stall() -> None:
    """Keeps PyTorch's current stream busy for some 50 ms, so work that does not wait for it is wrong."""
    torch.cuda._sleep(100_000_000)


def test_a_device_that_is_not_there_has_no_memory() -> None:
    absent = cuda.device_count()
    assert cuda.is_available() == (absent > 0)
    for figure in cuda.memory_allocated, cuda.memory_reserved, cuda.max_memory_allocated:
        assert figure(absent) == figure(f"cuda:{absent}") == figure(torch.device("cuda", absent)) == 0
        assert absent or figure() == 0
    cuda.reset_peak_memory_stats(absent)
    cuda.empty_cache()
    calls: list[Callable[[int], object]] = [foldspar.ones(1).cuda, cuda.Stream, cuda.get_device_name]
    calls.append(lambda index: foldspar.move(torch.ones(1), f"cuda:{index}"))
    for call in calls:
        with pytest.raises(RuntimeError, match=f"there is no device cuda:{absent}"):
            call(absent)
    with pytest.raises(ValueError, match="CUDA device"):
        cuda.memory_allocated("cpu")


@pytest.mark.skipif(cuda.is_available(), reason="there is a CUDA device")
def test_what_needs_a_gpu_says_so() -> None:
    assert not foldspar.ones(1).is_pinned()
    for call in cuda.install_pytorch_allocator, lambda: foldspar.ones(1, pin_memory=True):
        with pytest.raises(RuntimeError, match="device"):
            call()


@needs_gpu
def test_tensors_are_made_viewed_written_and_refuse_to_compute() -> None:
    before = cuda.memory_allocated()
    x = foldspar.zeros(3, 4, device="cuda")
    assert x.is_cuda and cuda.memory_allocated() == before + 48
    x[1] = 2
    x[:, 0] = foldspar.arange(3.0).cuda()
    x[2, 1:].copy_(foldspar.ones(3))
    assert x.T.clone().tolist() == [[0, 1, 2], [0, 2, 1], [0, 2, 1], [0, 2, 1]]
    with pytest.raises(RuntimeError, match="with `to` to another device"):
        x + 1


@needs_gpu
def test_pinned_memory_stays_pinned_and_is_waited_for() -> None:
    # Until it has done this, PyTorch takes no memory to be pinned.
    torch.cuda.init()
    x = foldspar.ones(1 << 20, pin_memory=True)
    # Filling the caches may wait for the device.
    x.cuda().to("cpu", non_blocking=True)
    cuda.synchronize()
    stall()
    back = x.cuda(non_blocking=True).to("cpu", non_blocking=True)
    assert not cuda.current_stream().query()
    x.fill_(2)
    assert x.is_pinned() and back.is_pinned() and foldspar.convert(x, "torch").is_pinned()
    assert (back.numpy() == 1).all()


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
def test_views_pass_both_ways_in_the_same_memory(dtype: torch.dtype) -> None:
    x = (torch.arange(40 * 6 * 800, device="cuda") % 101).reshape(40, 6, 800).to(dtype)
    for view in x, x[1:, ::2, 3:], x.permute(2, 0, 1), x[:, :1].expand(40, 5, 800), x[0, 0, 0]:
        ours = foldspar.from_dlpack(view)
        assert ours.is_cuda and torch.from_dlpack(ours).data_ptr() == view.data_ptr()
        assert torch.equal(foldspar.convert(ours.contiguous().clone(), "torch"), view)
        assert torch.equal(foldspar.convert(ours.cpu(), "torch"), view.cpu())


@needs_gpu
def test_the_borrower_waits_for_the_lender_whatever_their_streams() -> None:
    theirs, ours = torch.cuda.Stream(), torch.cuda.Stream()
    x, source = torch.zeros(1 << 20, device="cuda"), foldspar.ones(1 << 20, pin_memory=True)
    torch.cuda.synchronize()
    with torch.cuda.stream(theirs), cuda.stream(cuda.Stream()):
        stall()
        assert foldspar.from_dlpack(x.fill_(1)).cpu().min().item() == 1
    with torch.cuda.stream(ours), cuda.stream(ours):
        source.cuda()
        stall()
        y = source.cuda(non_blocking=True)
    with torch.cuda.stream(theirs):
        borrowed = torch.from_dlpack(y)
        assert not ours.query()
        assert borrowed.min().item() == 1


@needs_gpu
def test_lent_memory_is_not_reused_under_the_borrowers_stream() -> None:
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.from_dlpack(foldspar.ones(1 << 20, device="cuda"))
        stall()
        least = x.min()
        del x
        others = [foldspar.zeros(1 << 20, device="cuda") for _ in range(4)]
        assert least.item() == 1 and others


@needs_gpu
def test_dlpack_takes_the_streams_and_devices_of_its_protocol() -> None:
    x = foldspar.ones(2, device="cuda")
    assert x.__dlpack_device__() == (2, 0)
    for stream in None, -1, 1, 2, torch.cuda.Stream().cuda_stream:
        assert torch.from_dlpack(x.__dlpack__(stream=stream)).data_ptr() == x.data_ptr()
    for stream in 0, -2:
        with pytest.raises(ValueError, match="stream"):
            x.__dlpack__(stream=stream)
    assert numpy.from_dlpack(x, device="cpu").tolist() == foldspar.convert(x, "numpy").tolist() == [1, 1]
    assert torch.from_dlpack(foldspar.ones(1).__dlpack__(dl_device=(2, 0))).is_cuda
    with pytest.raises(BufferError, match="allow a copy"):
        x.__dlpack__(dl_device=(1, 0), copy=False)


@needs_gpu
def test_jax_and_cupy_share_memory_too() -> None:
    jax, cupy = pytest.importorskip("jax"), pytest.importorskip("cupy")
    gc.collect()
    before, x = cuda.memory_allocated(), foldspar.adopt(jax.numpy.arange(4.0))
    assert x.devices() == {jax.devices("gpu")[0]} and (x + 1).tolist() == [1, 2, 3, 4]
    assert cuda.memory_allocated() == before + 16
    array = cupy.arange(4)
    assert foldspar.from_dlpack(array[::-1]).tolist() == [3, 2, 1, 0]
    assert cupy.from_dlpack(foldspar.from_dlpack(array)).data.ptr == array.data.ptr


@needs_gpu
def test_move_goes_both_ways_with_gradients() -> None:
    x = torch.ones(100, requires_grad=True)
    gc.collect()
    before, there = cuda.memory_allocated(), foldspar.move(x, "cuda")
    assert there.is_cuda and cuda.memory_allocated() == before + 400
    foldspar.move(foldspar.move(there * 3, "cuda:0"), "cpu").sum().backward()
    assert x.grad.tolist() == [3] * 100
    with pytest.raises(RuntimeError, match="numpy cannot address"):
        foldspar.move(numpy.ones(1), "cuda")


@needs_gpu
def test_an_adopted_module_trains_as_before() -> None:
    def train(prepare: Callable[[Any], Any]) -> Any:
        torch.manual_seed(0)
        module = torch.nn.Linear(8, 8, device="cuda")
        optimizer, row = torch.optim.Adam(module.parameters()), module.weight.detach()[1]
        prepare(module)
        for _ in range(3):
            module(torch.ones(8, device="cuda")).square().sum().backward()
            optimizer.step()
        return row

    gc.collect()
    before, got = cuda.memory_allocated(), train(foldspar.adopt)
    assert cuda.memory_allocated() >= before + 8 * 8 * 4
    assert torch.equal(got, train(lambda module: module))


@needs_gpu
def test_cuda_tensors_pass_between_processes() -> None:
    program = """
        import os, torch, foldspar
        from foldspar import comm
        name = f"cuda {os.getpid()}"
        rank = int(os.fork() == 0)
        group = comm.Group.local(name, rank, 2, timeout=100)
        if rank == 1:
            shared, copy = group.recv(0, framework="torch"), group.recv(0, framework="torch")
            group.send(shared.add_(copy)[:2], 0)
            group.recv(0)
            os._exit(0)
        shared = comm.share(torch.zeros(1 << 20, device="cuda"))
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            group.send(shared.add_(1), 1)
            group.send(torch.full((1 << 20,), 2.0, device="cuda"), 1)
            print(group.recv(1, out=torch.empty(2, device="cuda")).tolist(), shared.min().item())
        group.send(shared[:0], 1)
    """
    assert run_python(program) == "[3.0, 3.0] 3.0"
    first, second = comm.Group.in_process(2)
    first.send(torch.ones(2, device="cuda"), 1)
    assert second.recv(0, framework="numpy").tolist() == [1, 1]


TRAINING = """
    import torch, foldspar
    from foldspar import cuda
    {prelude}
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, dropout=0.0, batch_first=True).cuda()
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    for length in 50, 200, 10:
        loss = layer(torch.randn(8, length, 64, device="cuda")).abs().mean()
        loss.backward()
        optimizer.step()
    print(round(loss.item(), 3), cuda.max_memory_allocated() > 1e6)
"""


@needs_gpu
def test_pytorch_trains_in_foldspars_memory() -> None:
    ours = run_python(TRAINING.format(prelude="cuda.install_pytorch_allocator()"))
    assert ours.endswith("True") and ours == run_python(TRAINING.format(prelude="")).replace("False", "True")


@needs_gpu
def test_pytorch_keeps_its_stream_rules_and_hears_of_a_lack_of_memory() -> None:
    program = """
        import pytest, torch, foldspar
        from foldspar import cuda
        cuda.install_pytorch_allocator()
        x, side = torch.ones(1 << 20, device="cuda"), torch.cuda.Stream()
        assert cuda.memory_allocated() == 4 << 20 and torch.empty(0, device="cuda").sum() == 0
        x.min(), torch.cuda.synchronize()
        with torch.cuda.stream(side):
            x.min()
            torch.cuda._sleep(200_000_000)
            least = x.min()
        x.record_stream(side)
        address = x.data_ptr()
        del x
        assert torch.zeros(1 << 20, device="cuda").data_ptr() != address
        side.synchronize()
        assert least.item() == 1
        with pytest.raises(RuntimeError, match="CUDA out of memory.*are allocated"):
            torch.empty(1 << 45, device="cuda")
        foldspar.memory.set_limit(64 << 20, "cuda")
        with pytest.raises(RuntimeError, match="the limit is"):
            torch.ones(64 << 20, device="cuda")
        assert torch.ones(4 << 20, device="cuda").sum() == 4 << 20
        del least
        torch.cuda.empty_cache()
        print(cuda.memory_reserved())
        with pytest.raises(RuntimeError, match="already"):
            cuda.install_pytorch_allocator()
    """
    assert run_python(program) == "0"
