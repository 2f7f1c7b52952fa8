"""Tensors to and from other libraries, in the same memory. None of them is imported until it is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, cast

from . import _types
from ._devices import find_device
from ._native import Tensor, borrow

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
    """`x` in foldspar. If `from_anywhere`, its owner is asked to bring it to the CPU."""
    if not hasattr(x, "__dlpack__"):
        return borrow(x, False, copy)
    framework = framework_of(x)
    if framework == "torch" and x.is_neg():
        # PyTorch would lend the memory without its sign.
        if copy is False:
            raise BufferError("from_dlpack: the tensor is a negated view; allow a copy")
        x = x.resolve_neg()
    if from_anywhere and x.__dlpack_device__()[0] != 1:
        capsule = x.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=copy)
    else:
        try:
            capsule = x.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = x.__dlpack__()
    return borrow(capsule, framework in ("jax", "tensorflow"), copy)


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

    return tensorflow.experimental.dlpack.from_dlpack(x.__dlpack__())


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


def convert(x: Any, framework: Framework, *, copy: bool | None = None) -> Any:
    """Any library's tensor `x` as a tensor of `framework`.

    It is in the same memory unless `framework` cannot use that. `copy` says whether to copy always or never.
    """
    if framework not in _BORROWERS:
        raise ValueError(f"convert: got {framework!r}; it must be one of {', '.join(_BORROWERS)}")
    lend, demand, fits = _BORROWERS[framework]
    tensor = x if isinstance(x, Tensor) else from_dlpack(x, copy=None if copy else copy)
    if tensor.is_gpu and framework != "foldspar":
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
