"""Gives `Tensor` its methods: those below, and then one for each operator that PyTorch has as a method."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from . import _creation, _exchange, _functions, _native, _types
from ._native import Tensor
from .autograd import _engine
from .ops import aten

F = TypeVar("F", bound=Callable[..., Any])

SHARED_WITH_FUNCTIONS = "is_complex is_floating_point nonzero norm stft unique unique_consecutive".split()
# The methods that are operators of the table.
OPERATORS: set[str] = set()

_to = _native.method("to")
_device_named = functools.cache(_types.device)


def method(function: F) -> F:
    setattr(Tensor, function.__name__, function)
    return function


def attribute(function: F) -> F:
    setattr(Tensor, function.__name__, property(function))
    return function


@attribute
def device(self: Tensor) -> _types.device:
    """Where the elements are."""
    return _device_named(self._device_name())


@attribute
def layout(self: Tensor) -> _types.layout:
    """Always `strided`."""
    return _types.strided


@attribute
def is_cuda(self: Tensor) -> bool:
    """Whether it is on a "cuda" device."""
    return self.device.type == "cuda"


@attribute
def is_gpu(self: Tensor) -> bool:
    """Whether it is on a "gpu" device."""
    return self.device.type == "gpu"


@attribute
def is_cpu(self: Tensor) -> bool:
    """Whether it is on the CPU."""
    return self.device.type == "cpu"


@attribute
def is_sparse(self: Tensor) -> bool:
    """Always false."""
    return False


@attribute
def itemsize(self: Tensor) -> int:
    """The bytes of one element."""
    return self.dtype.itemsize


@attribute
def nbytes(self: Tensor) -> int:
    """The bytes of all elements."""
    return self.numel() * self.dtype.itemsize


@attribute
def T(self: Tensor) -> Tensor:
    """A view with the dimensions reversed."""
    return aten.numpy_T.default(self)


@attribute
def H(self: Tensor) -> Tensor:
    """A view of this matrix, transposed and conjugated."""
    return self.t().conj()


@attribute
def mT(self: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    return aten.mT.default(self)


@attribute
def mH(self: Tensor) -> Tensor:
    """`mT`, conjugated."""
    return aten.mH.default(self)


@attribute
def real(self: Tensor) -> Tensor:
    """A view of the real parts."""
    return aten.real.default(self)


@attribute
def imag(self: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    return aten.imag.default(self)


@attribute
def is_leaf(self: Tensor) -> bool:
    """Whether it is not the result of a recorded operation."""
    return self._grad_fn_name() is None


@attribute
def grad_fn(self: Tensor) -> _engine.Node | None:
    """The operation that made it, unless it is a leaf."""
    name = self._grad_fn_name()
    return None if name is None else _engine.node(name)


@attribute
def retains_grad(self: Tensor) -> bool:
    """Whether it collects a `grad`, though it is no leaf."""
    return _engine.retains_grad(self)


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> _native.RemovableHandle:
    """Calls `hook` with the gradient in each backward pass. It may return one to take its place."""
    return _engine.register_hook(self, hook)


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Sets whether operations on it are recorded."""
    _engine.require_grad(self, requires_grad)
    return self


@method
def detach_(self: Tensor) -> Tensor:
    """Cuts it from its history."""
    self._record(False)
    return self


@method
def retain_grad(self: Tensor) -> None:
    """Makes backward passes fill its `grad`, though it is no leaf."""
    _engine.retain_grad(self)


@method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Adds its gradient to the `grad` of each leaf, or of each of `inputs`."""
    _engine.backward(self, gradient, retain_graph, create_graph, inputs=inputs)


@method
def ndimension(self: Tensor) -> int:
    """The same as `dim`."""
    return self.dim()


@method
def nelement(self: Tensor) -> int:
    """The same as `numel`."""
    return self.numel()


@method
def element_size(self: Tensor) -> int:
    """The bytes of one element."""
    return self.dtype.itemsize


@method
def storage_offset(self: Tensor) -> int:
    """How many elements of its base lie before its first."""
    return aten.sym_storage_offset.default(self)


@method
def to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """It with another dtype, device or memory format, or those of another tensor. It may be itself."""
    if args and _types.is_place(args[0]):
        kwargs |= dict(zip(("device", "dtype", "non_blocking", "copy"), args, strict=False))
        args = ()
    return _to(self, *args, **kwargs)


@method
def type(self: Tensor, dtype: _types.dtype | _creation.TensorType | None = None) -> Any:
    """It as `dtype`, or without one a name such as "torch.FloatTensor"."""
    if dtype is None:
        return f"torch.{'' if self.is_cpu else self.device.type + '.'}{_creation.type_stem(self.dtype)}Tensor"
    return _to(self, "cpu", dtype.dtype) if isinstance(dtype, _creation.TensorType) else _to(self, dtype)


@method
def is_signed(self: Tensor) -> bool:
    """Whether its dtype has negative numbers."""
    return self.dtype.is_signed


@method
def get_device(self: Tensor) -> int:
    """The number of its device, or -1 on the CPU."""
    return -1 if self.device.index is None else self.device.index


@method
def cpu(self: Tensor, memory_format: _types.memory_format = _types.preserve_format) -> Tensor:
    """It on the CPU."""
    return _to(self, device="cpu", memory_format=memory_format)


@method
def cuda(self: Tensor, device: _types.Place | int | None = None, non_blocking: bool = False) -> Tensor:
    """It on a "cuda" device."""
    place = device if _types.is_place(device) else f"cuda:{device or 0}"
    return _to(self, device=place, non_blocking=non_blocking)


@method
def share_memory_(self: Tensor) -> Tensor:
    """Moves this tensor, but not its earlier views, to memory that a local group sends with no copy."""
    if not self.is_shared():
        self.data = self._shared()
    return self


@method
def new(self: Tensor, *args: Any) -> Tensor:
    """A tensor of this dtype and device, from data or sizes."""
    return _creation.TensorType(self.dtype)(*args).to(self.device)


@method
def new_tensor(self: Tensor, data: Any, *, dtype: _types.dtype | None = None, **options: Any) -> Tensor:
    """A copy of `data`, by default with this dtype and device."""
    options.setdefault("device", self.device)
    return _creation.tensor(data, dtype=dtype or self.dtype, **options)


@method
def numpy(self: Tensor, *, force: bool = False) -> Any:
    """A NumPy array in the same memory. `force` detaches the tensor and copies it to the CPU if need be."""
    if not self.is_cpu and not force:
        raise TypeError(f"numpy: the tensor is on {self.device}; copy it with `cpu()` first")
    if self.requires_grad and not force:
        raise RuntimeError("numpy: the tensor requires a gradient; use `detach().numpy()`")
    return _exchange.convert(self.detach(), "numpy")


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    import numpy

    return numpy.array(self.numpy(), dtype=dtype, copy=copy)


@method
def __array_wrap__(self: Tensor, array: Any, context: object = None, return_scalar: bool = False) -> Tensor:
    return _creation.from_numpy(array)


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    return (self[at] for at in range(len(self)))


@method
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


@method
def __contains__(self: Tensor, element: Tensor | complex) -> bool:
    return bool(self.eq(element).any())


def _only(tensor: Tensor) -> Any:
    if tensor.numel() != 1:
        raise ValueError(f"a tensor of {tensor.numel()} elements is not a number; it must have one")
    return tensor.item()


@method
def __float__(self: Tensor) -> float:
    return float(_only(self))


@method
def __int__(self: Tensor) -> int:
    return int(_only(self))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only(self))


@method
def __index__(self: Tensor) -> int:
    if self.numel() != 1 or self.dtype.is_floating_point or self.dtype.is_complex:
        raise TypeError(f"got {self.dtype} {list(self.shape)}; an index is one integer")
    return int(self)


@method
def __format__(self: Tensor, spec: str) -> str:
    return format(self.item(), spec) if self.ndim == 0 else object.__format__(self, spec)


@method
def __copy__(self: Tensor) -> Tensor:
    return self.detach().requires_grad_(self.requires_grad)


@method
def __reduce__(self: Tensor) -> tuple[Any, ...]:
    form = self.dtype, tuple(self.shape), str(self.device)
    return restore, (bytes(_creation.element_bytes(self)), *form, self.requires_grad, self.grad)


def restore(
    content: bytes,
    dtype: _types.dtype,
    shape: tuple[int, ...],
    device: str,
    requires_grad: bool,
    grad: Tensor | None,
) -> Tensor:
    tensor = _creation.from_bytes(content, dtype, shape, device).requires_grad_(requires_grad)
    tensor.grad = grad
    return tensor


def _cast(dtype: _types.dtype) -> Callable[..., Tensor]:
    def cast(self: Tensor, *, memory_format: _types.memory_format | None = None) -> Tensor:
        if memory_format is not None:
            return _to(self, dtype, memory_format=memory_format)
        return self if self.dtype is dtype else _to(self, dtype)

    cast.__doc__ = f"This tensor as {dtype}."
    return cast


def _forget_grad(self: Tensor) -> None:
    _engine.set_grad(self, None)


def _install() -> None:
    members = {name: _cast(dtype) for name, dtype in _types.CASTS.items()}
    members |= {name: getattr(_functions, name) for name in SHARED_WITH_FUNCTIONS}
    # NumPy then leaves `array + tensor` to the tensor.
    extras = {
        "grad": property(
            _engine.get_grad, _engine.set_grad, _forget_grad, "What backward passes have added up."
        ),
        "__array_priority__": 1000,
    }
    for name, member in (members | extras).items():
        setattr(Tensor, name, member)
    for name in _native.operator_names("method"):
        if not hasattr(Tensor, name):
            setattr(Tensor, name, _native.method(name))
            OPERATORS.add(name)


_install()
