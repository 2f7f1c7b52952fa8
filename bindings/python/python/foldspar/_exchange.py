"""Tensors to and from other libraries, in the same memory. None of them is imported until it is asked for."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, cast

from . import _types
from ._devices import find_device, synchronize
from ._native import RawStream, Tensor, borrow

Framework = Literal["foldspar", "numpy", "torch", "jax", "tensorflow"]

_PACKAGES: dict[str, Framework] = {
    "foldspar": "foldspar",
    "numpy": "numpy",
    "torch": "torch",
    "jax": "jax",
    "jaxlib": "jax",
    "tensorflow": "tensorflow",
}
# TensorFlow's kernels end the process on less.
_ALIGNMENT = 64
# DLPack's device types: the CPU, and CUDA's own and managed memory.
_CPU, _CUDA = 1, (2, 13)


def framework_of(x: object) -> Framework | None:
    """The library that the class of `x`, or one that it derives from, belongs to."""
    return _framework_of_class(cast(Any, type(x)))


@functools.lru_cache(maxsize=256)
def _framework_of_class(cls: type) -> Framework | None:
    packages = (base.__module__.partition(".")[0] for base in cls.__mro__)
    return next((_PACKAGES[package] for package in packages if package in _PACKAGES), None)


def from_dlpack(x: Any, /, *, device: _types.Place | None = None, copy: bool | None = None) -> Tensor:
    """A tensor in the memory of `x`, which is any library's tensor or a DLPack capsule.

    `copy` says whether to copy always or never. By default only elements that are not aligned are copied, and
    those that are not on `device`. Memory that is read-only, or JAX's or TensorFlow's, is copied by the first
    write.
    """
    if isinstance(x, Tensor) and not x.is_cpu:
        return _placed(x.detach(), device, copy)
    if device is None:
        return _borrowed(x, False, copy)
    return _placed(_borrowed(x, True, None if copy else copy), device, copy)


def _placed(x: Tensor, device: _types.Place | None, copy: bool | None) -> Tensor:
    place = x.device if device is None else find_device(device)
    if copy is False and place != x.device:
        raise BufferError(f"from_dlpack: the tensor is on {x.device}, not {place}; allow a copy")
    return x.to(place, copy=bool(copy))


def _borrowed(x: Any, from_anywhere: bool, copy: bool | None) -> Tensor:
    """`x` in foldspar. If `from_anywhere`, its owner fetches it from a device that foldspar lacks."""
    if not hasattr(x, "__dlpack__"):
        return borrow(x, False, copy)
    framework = framework_of(x)
    # An array is on the CPU, so it need not be asked.
    if framework == "numpy":
        return borrow(_capsule(x), False, copy)
    if framework == "torch" and x.is_neg():
        # PyTorch would lend the memory without its sign.
        if copy is False:
            raise BufferError("from_dlpack: the tensor is a negated view; allow a copy")
        x = x.resolve_neg()
    # PyTorch takes microseconds to answer the protocol's question.
    is_on_cpu = (framework == "torch" and x.is_cpu) or not hasattr(x, "__dlpack_device__")
    kind, index = (_CPU, 0) if is_on_cpu else x.__dlpack_device__()
    if kind in _CUDA:
        capsule = _cuda_capsule(x, framework, index)
    elif kind != _CPU and from_anywhere:
        capsule = x.__dlpack__(max_version=(1, 0), dl_device=(_CPU, 0), copy=copy)
    else:
        capsule = _capsule(x)
    return borrow(capsule, framework in ("jax", "tensorflow"), copy)


def _capsule(x: Any, **options: int) -> object:
    try:
        # Even no options make the call slower.
        return x.__dlpack__(max_version=(1, 0), **options) if options else x.__dlpack__(max_version=(1, 0))
    except TypeError:
        return x.__dlpack__(**options)


def _cuda_capsule(x: Any, framework: Framework | None, index: int) -> object:
    """The memory of `x`, whose owner has made foldspar's current stream wait for the values."""
    if framework == "tensorflow":
        # It takes no stream, and waits on the host instead.
        return _capsule(x)
    # PyTorch lends only from its current device.
    with sys.modules["torch"].cuda.device(index) if framework == "torch" else nullcontext():
        return _capsule(x, stream=RawStream.current(index).handle())


def _is_dense(x: Tensor) -> bool:
    return x.permute(sorted(range(x.ndim), key=x.stride, reverse=True)).is_contiguous()


def _to_numpy(x: Tensor) -> Any:
    import numpy

    if x.dtype is _types.bfloat16:
        raise TypeError("NumPy has no bfloat16; convert the tensor with `float()` first")
    return numpy.from_dlpack(x)


def _to_torch(x: Tensor) -> Any:
    import torch

    return torch.from_dlpack(x)


def _to_jax(x: Tensor) -> Any:
    import jax.dlpack

    return jax.dlpack.from_dlpack(x)


def _to_tensorflow(x: Tensor) -> Any:
    import tensorflow

    capsule = x.__dlpack__()
    if x.is_cuda:
        # It names no stream of its own that could wait.
        synchronize(x.device)
    return tensorflow.experimental.dlpack.from_dlpack(capsule)


def can_address(framework: Framework, device: _types.device) -> bool:
    """Whether `framework`, as it is installed, can use memory on `device`."""
    if framework == "foldspar" or device.type == "cpu":
        return True
    if framework == "numpy" or device.type != "cuda":
        return False
    library = importlib.import_module(framework)
    if framework == "tensorflow":
        return bool(library.config.get_visible_devices("GPU"))
    return library.default_backend() == "gpu" if framework == "jax" else library.backends.cuda.is_built()


# How to lend to each library, what it demands of the memory, and the test of that.
_BORROWERS: dict[str, tuple[Callable[[Tensor], Any], str, Callable[[Tensor], bool]]] = {
    "foldspar": (lambda x: x, "", lambda x: True),
    "numpy": (_to_numpy, "", lambda x: True),
    "torch": (
        _to_torch,
        "writable, with no negative stride",
        lambda x: not x._is_read_only() and all(stride >= 0 for stride in x.stride()),
    ),
    "jax": (
        _to_jax,
        f"without gaps, and aligned to {_ALIGNMENT} bytes",
        lambda x: _is_dense(x) and x.data_ptr() % _ALIGNMENT == 0,
    ),
    "tensorflow": (
        _to_tensorflow,
        f"contiguous, and aligned to {_ALIGNMENT} bytes",
        lambda x: x.is_contiguous() and x.data_ptr() % _ALIGNMENT == 0,
    ),
}


def check_framework(name: str, framework: Framework) -> None:
    if framework not in _BORROWERS:
        raise ValueError(f"{name}: got {framework!r}; it must be one of {', '.join(_BORROWERS)}")


def convert(x: Any, framework: Framework, *, copy: bool | None = None) -> Any:
    """Any library's tensor `x` as a tensor of `framework`.

    It is in the same memory unless `framework` cannot use that. `copy` says whether to copy always or never.
    """
    check_framework("convert", framework)
    lend, demand, fits = _BORROWERS[framework]
    tensor = x if isinstance(x, Tensor) else from_dlpack(x, copy=None if copy else copy)
    if not can_address(framework, tensor.device):
        if copy is False:
            raise BufferError(f"convert: {framework} cannot address memory on {tensor.device}; allow a copy")
        tensor, copy = tensor.cpu(), None
    if copy or not fits(tensor):
        if copy is False:
            raise BufferError(f"convert: {framework} needs memory that is {demand}; allow a copy")
        tensor = from_dlpack(tensor.contiguous(), copy=True)
    elif copy is False:
        # Raises if only a copy could be lent.
        tensor.__dlpack__(max_version=None if framework in ("jax", "tensorflow") else (1, 0), copy=False)
    return lend(tensor)
