"""The memory of NVIDIA GPUs, under PyTorch's names. With no driver there is no device, and figures are 0."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _native, _random, _types, memory
from ._native import Event, RawStream

__all__ = [
    "Event",
    "Stream",
    "current_stream",
    "device_count",
    "empty_cache",
    "get_device_name",
    "install_pytorch_allocator",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "stream",
    "synchronize",
]

# A device's number or name. None is device 0.
Which = _types.Place | int | None
# c10::detail::torchCheckFail(const char*, const char*, uint32_t, const char*)
_THROWER = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"


def _index(device: Which) -> int:
    if device is None:
        return 0
    if not _types.is_place(device):
        if (index := operator.index(device)) >= 0:  # type: ignore[arg-type]
            return index
    elif (place := _types.device(str(device))).type == "cuda":
        return place.index or 0
    raise ValueError(f"device: got {device!r}; it must be a CUDA device or its number")


def is_available() -> bool:
    """Whether the machine has NVIDIA's driver, and a GPU for it."""
    return device_count() > 0


def device_count() -> int:
    """How many NVIDIA GPUs the machine has."""
    return _native.cuda_device_count()


def get_device_name(device: Which = None) -> str:
    """The name of the product."""
    return _native.cuda_device_name(_index(device)) or _native.find_device(f"cuda:{_index(device)}")


def manual_seed(seed: int) -> None:
    """Seeds the default generator, which serves every device, if the machine has an NVIDIA GPU."""
    if is_available():
        _random.manual_seed(seed)


manual_seed_all = manual_seed


def memory_allocated(device: Which = None) -> int:
    """The bytes that tensors use in foldspar's memory, whichever library they belong to."""
    return _native.cuda_stats(_index(device))["allocated"]


def max_memory_allocated(device: Which = None) -> int:
    """The peak of `memory_allocated` since `reset_peak_memory_stats`."""
    return _native.cuda_stats(_index(device))["max_allocated"]


def memory_reserved(device: Which = None) -> int:
    """The bytes that foldspar has taken from the driver, in use or cached."""
    return _native.cuda_stats(_index(device))["reserved"]


def max_memory_reserved(device: Which = None) -> int:
    """The peak of `memory_reserved` since `reset_peak_memory_stats`."""
    return _native.cuda_stats(_index(device))["max_reserved"]


def reset_peak_memory_stats(device: Which = None) -> None:
    """Lowers both peaks to the present figures."""
    if (index := _index(device)) in _native.cuda_devices_in_use():
        memory.reset_peak_stats(f"cuda:{index}")


def empty_cache() -> None:
    """Gives every device's unused memory back to the driver, and unused pinned memory."""
    for index in _native.cuda_devices_in_use():
        memory.empty_cache(f"cuda:{index}")


def synchronize(device: Which = None) -> None:
    """Waits for all the streams of `device`, whichever library uses them."""
    _native.synchronize(f"cuda:{_index(device)}")


class Stream:
    """A queue of copies on one device. foldspar orders its own copies of the same memory across streams."""

    def __init__(self, device: Which = None, *, _raw: RawStream | None = None) -> None:
        self.device = _types.device("cuda", _index(device))
        self._raw = _raw or RawStream.create(_index(device))

    @property
    def cuda_stream(self) -> int:
        """The `cudaStream_t`. That of the default stream is 1."""
        return self._raw.handle()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.cuda_stream)

    def __repr__(self) -> str:
        return f"<foldspar.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"

    def record_event(self) -> Event:
        """The point after all the work that it holds now."""
        return self._raw.record_event()

    def wait_event(self, event: Event) -> None:
        """Holds its later work back until `event`. The host does not wait."""
        self._raw.wait_event(event)

    def wait_stream(self, other: Stream | Any) -> None:
        """Holds its later work back until `other`, which may be PyTorch's, has done what it holds now."""
        self.wait_event(_raw_stream(other).record_event())

    def query(self) -> bool:
        """Whether it has done all that it holds."""
        return self.record_event().query()

    def synchronize(self) -> None:
        """Waits until it has."""
        self.record_event().synchronize()


def _raw_stream(stream: Stream | Any) -> RawStream:
    if isinstance(stream, Stream):
        return stream._raw
    if not hasattr(stream, "cuda_stream"):
        raise TypeError(f"stream: got {type(stream).__name__}; it takes a stream of foldspar or PyTorch")
    return RawStream.borrow(_index(stream.device), stream.cuda_stream)


def current_stream(device: Which = None) -> Stream:
    """The stream that takes this thread's work: that of `stream`, or else the default one, as in PyTorch."""
    return Stream(device, _raw=RawStream.current(_index(device)))


@contextmanager
def stream(stream: Stream | Any) -> Iterator[None]:
    """Makes `stream`, which may be PyTorch's, take this thread's work in foldspar."""
    raw = _raw_stream(stream)
    raw.enter()
    try:
        yield
    finally:
        raw.leave()


def install_pytorch_allocator() -> None:
    """Makes PyTorch take all its CUDA memory from foldspar. Call it before PyTorch first uses a GPU.

    That memory then counts in this module's figures and obeys `foldspar.memory.set_limit`. PyTorch's own
    figures, its CUDA graphs and its CUDA IPC do not work with a pluggable allocator.
    """
    # At the top, the first two would be a sixth of `import foldspar`.
    import ctypes
    from pathlib import Path

    import torch

    if not is_available() or not torch.backends.cuda.is_built():
        raise RuntimeError("install_pytorch_allocator: it needs a CUDA device, and a PyTorch built for CUDA")
    if torch.cuda.is_initialized():
        raise RuntimeError("install_pytorch_allocator: PyTorch has used a GPU already; call it before that")

    def address(library: object, name: str) -> int:
        return ctypes.cast(getattr(ctypes.CDLL(str(library)), name), ctypes.c_void_p).value or 0

    ours = _native.__file__
    _native.set_pytorch_thrower(address(Path(torch.__file__).parent / "lib/libc10.so", _THROWER))
    allocator = torch.cuda.memory.CUDAPluggableAllocator(ours, "foldspar_cuda_allocate", "foldspar_cuda_free")
    allocator.allocator().set_record_stream_fn(address(ours, "foldspar_cuda_record_stream"))
    allocator.allocator().set_reset_fn(address(ours, "foldspar_cuda_empty_cache"))
    torch.cuda.memory.change_current_allocator(allocator)
