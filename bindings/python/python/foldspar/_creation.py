"""Tensors from Python's data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import _types
from ._exchange import from_dlpack
from ._native import Tensor, default_device_name, from_lists, get_default_dtype
from .ops import aten

# fmt: off
__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "as_tensor", "asarray", "from_numpy", "tensor",
]
# fmt: on


def tensor(
    data: Any,
    *,
    dtype: _types.dtype | None = None,
    device: _types.Place | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A copy of `data`: a number, nested sequences of them, or any library's tensor."""
    if device is None and default_device_name() != "cpu":
        device = default_device_name()
    if hasattr(data, "__dlpack__"):
        made = from_dlpack(data.detach() if hasattr(data, "detach") else data, device=device, copy=True)
    else:
        made = from_lists(data, dtype)
    if dtype is not None or device is not None:
        made = made.to(dtype=dtype, device=device)
    return finish(made, None, requires_grad, pin_memory)


def as_tensor(data: Any, dtype: _types.dtype | None = None, device: _types.Place | None = None) -> Tensor:
    """`data` as a tensor, in the same memory if it can be."""
    if not hasattr(data, "__dlpack__"):
        return tensor(data, dtype=dtype, device=device)
    return (data if isinstance(data, Tensor) else from_dlpack(data)).to(dtype=dtype, device=device)


def asarray(
    obj: Any,
    *,
    dtype: _types.dtype | None = None,
    device: _types.Place | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`as_tensor`, where `copy` says whether to copy always or never."""
    made = as_tensor(obj, dtype, device)
    if copy is False and not (hasattr(obj, "__dlpack__") and made.data_ptr() == as_tensor(obj).data_ptr()):
        raise ValueError("asarray: the result cannot be in the same memory; allow a copy")
    return made.clone() if copy else made


def from_numpy(array: Any) -> Tensor:
    """A tensor in the memory of a NumPy array."""
    if not hasattr(array, "__array_interface__") or not hasattr(array, "__dlpack__"):
        raise TypeError(f"from_numpy: got {type(array).__name__}; it takes an array")
    return from_dlpack(array)


def element_bytes(x: Tensor) -> memoryview:
    """A copy of the elements, in row-major order."""
    return memoryview(x.detach().cpu().resolve_conj().contiguous().view(-1).view(_types.uint8).clone())


def from_bytes(content: bytes, dtype: _types.dtype, shape: Sequence[int], device: _types.Place) -> Tensor:
    """The reverse of `element_bytes`."""
    octets = aten.zeros.default([len(content)], dtype=_types.uint8, device="cpu")
    memoryview(octets)[:] = content
    return octets.view(dtype).view(shape).to(device, copy=True)


def type_stem(dtype: _types.dtype) -> str:
    """Such as the "Long" of `LongTensor`."""
    irregular = {"bfloat16": "BFloat16", "cfloat": "ComplexFloat", "cdouble": "ComplexDouble"}
    return next(irregular.get(name, name.title()) for name, known in _types.CASTS.items() if known is dtype)


def untyped(*args: Any) -> Tensor:
    """What `Tensor(...)` makes."""
    return TensorType(get_default_dtype())(*args)


class TensorType:
    """Such as `LongTensor`. It makes tensors of one dtype from data or sizes, and `isinstance` knows them."""

    def __init__(self, dtype: _types.dtype) -> None:
        self.dtype = dtype

    def __call__(self, *args: Any) -> Tensor:
        if len(args) == 1 and not isinstance(args[0], int | _types.Size):
            return as_tensor(args[0], self.dtype, "cpu").detach()
        return aten.zeros.default(*args or [0], dtype=self.dtype, device="cpu")

    def __instancecheck__(self, x: object) -> bool:
        return isinstance(x, Tensor) and x.dtype is self.dtype and x.is_cpu


BoolTensor, ByteTensor = TensorType(_types.bool), TensorType(_types.uint8)
CharTensor, ShortTensor = TensorType(_types.int8), TensorType(_types.int16)
BFloat16Tensor = TensorType(_types.bfloat16)
IntTensor, LongTensor = TensorType(_types.int32), TensorType(_types.int64)
HalfTensor, FloatTensor, DoubleTensor = map(TensorType, (_types.half, _types.float, _types.double))


def finish(result: Any, out: Any = None, requires_grad: bool = False, pin_memory: bool | None = False) -> Any:
    """Applies the keywords that PyTorch's functions take beyond their schemas."""
    if isinstance(result, tuple) and out is not None:
        parts = [finish(part, target) for part, target in zip(result, out, strict=True)]
        return getattr(result, "_make", tuple)(parts)
    if out is not None:
        if not isinstance(out, Tensor):
            raise TypeError(f"out: got {type(out).__name__}; it must be a tensor")
        if result.requires_grad:
            raise RuntimeError("out: an input requires a gradient; use the result itself, or `no_grad`")
        result = aten.clone.out(result, out=out)
    elif pin_memory:
        result = result.pin_memory()
    return result.requires_grad_() if requires_grad else result
