"""The small types that describe a tensor, which print as PyTorch's do, and foldspar's exceptions."""

from __future__ import annotations

import builtins
import collections
import functools
import math
from typing import Any, NoReturn

from . import _native

# fmt: off
__all__ = [
    "OutOfMemoryError", "Size", "device", "dtype", "finfo", "iinfo", "layout", "memory_format",
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64",
    "complex64", "complex128", "short", "int", "long", "half", "float", "double", "cfloat", "cdouble",
    "strided", "contiguous_format", "channels_last", "channels_last_3d", "preserve_format",
]
# fmt: on


class OutOfMemoryError(RuntimeError, MemoryError):
    """Memory could not be allocated, or would pass the limit."""


class LinAlgError(RuntimeError):
    """A matrix is singular, not positive definite, or otherwise unfit."""


# Where PyTorch raises several exceptions for faults of one kind, foldspar's is each of them.


class ArgumentError(RuntimeError, ValueError):
    """An argument is not allowed."""


class BoundsError(RuntimeError, IndexError):
    """An index or a dimension does not fit the tensor."""


class DTypeError(NotImplementedError, TypeError):
    """An operator does not take this dtype. It is a RuntimeError too."""


class RangeError(OverflowError, ValueError):
    """An integer does not fit in 64 bits."""


class SchemaError(RuntimeError, TypeError):
    """The arguments fit no overload in `ops.aten`."""


class Size(tuple[builtins.int, ...]):
    """The sizes of a tensor."""

    __slots__ = ()

    def numel(self) -> builtins.int:
        """The product of the sizes."""
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if isinstance(index, slice) else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class _Constant:
    def __init__(self, name: str) -> None:
        self._name = name

    def __setstate__(self, state: object) -> None:
        # A file that names a dtype must not change it.
        raise TypeError(f"{self} cannot be changed")

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class layout(_Constant):
    """How a tensor's elements are stored."""


class memory_format(_Constant):
    """An order in which a tensor's dimensions nest in memory."""


DTYPES: dict[str, dtype] = {}


class dtype(_Constant):
    """The type of a tensor's elements."""

    def __init__(self, name: str, itemsize: builtins.int) -> None:
        super().__init__(name)
        self.itemsize = itemsize
        self.is_floating_point = "float" in name
        self.is_complex = "complex" in name
        self.is_signed = name not in ("bool", "uint8")
        DTYPES[name] = self


class device:
    """Where a tensor lives: "cpu", "gpu:N" or "cuda:N". Whether the machine has it shows when it is used."""

    def __init__(self, type: str | device, index: builtins.int | None = None) -> None:
        if not is_place(type):
            raise TypeError(f"device: got {builtins.type(type).__name__}; it takes a name or a device")
        name = str(type) if index is None else f"{type}:{index}"
        self.type, colon, number = name.partition(":")
        if not self.type.isidentifier() or (colon and not number.isdecimal()):
            raise RuntimeError(f"device: got {name!r}; a name is such as 'cpu', 'gpu' or 'gpu:1'")
        self.index = builtins.int(number) if colon else None

    def __eq__(self, other: object) -> builtins.bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> builtins.int:
        return hash(str(self))

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"


# What names a device. PyTorch's own devices do too.
Place = device | str


def is_place(value: object) -> builtins.bool:
    return isinstance(value, str) or type(value).__name__ == "device"


bool = dtype("bool", 1)
uint8 = dtype("uint8", 1)
int8 = dtype("int8", 1)
int16 = short = dtype("int16", 2)
int32 = int = dtype("int32", 4)
int64 = long = dtype("int64", 8)
float16 = half = dtype("float16", 2)
bfloat16 = dtype("bfloat16", 2)
float32 = float = dtype("float32", 4)
float64 = double = dtype("float64", 8)
complex64 = cfloat = dtype("complex64", 8)
complex128 = cdouble = dtype("complex128", 16)

# By the name of the method that converts to each.
CASTS = {"bool": bool, "byte": uint8, "char": int8, "short": short, "int": int, "long": long, "half": half}
CASTS |= {"bfloat16": bfloat16, "float": float, "double": double, "cfloat": cfloat, "cdouble": cdouble}

strided = layout("strided")
contiguous_format = memory_format("contiguous_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
preserve_format = memory_format("preserve_format")


def _refuse(name: str, got: object, wanted: str) -> NoReturn:
    raise TypeError(f"{name}: got {got}; it takes {wanted} dtype")


class finfo:
    """The limits of a floating-point type."""

    def __init__(self, type: dtype | None = None) -> None:
        type = type or _native.get_default_dtype()
        real = {complex64: float32, complex128: float64}.get(type, type)
        fractions = {float16: 10, bfloat16: 7, float32: 23, float64: 52}
        fraction = fractions.get(real) or _refuse("finfo", type, "a floating-point")
        self.bits = 8 * real.itemsize
        self.resolution = 10.0 ** -math.floor(fraction * math.log10(2))
        exponent = 2 ** (self.bits - fraction - 2) - 1
        self.eps = math.ldexp(1, -fraction)
        self.max = math.ldexp(2 - self.eps, exponent)
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - exponent)


class iinfo:
    """The limits of an integer type."""

    def __init__(self, type: dtype) -> None:
        if type not in (uint8, int8, int16, int32, int64):
            _refuse("iinfo", type, "an integer")
        self.bits = 8 * type.itemsize
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1


@functools.cache
def result_type(operator: str, fields: str) -> type:
    """The named tuple that `operator` returns."""
    names = fields.split()

    def text(result: tuple[object, ...]) -> str:
        items = ",\n".join(f"{name}={item!r}" for name, item in zip(names, result, strict=True))
        return f"torch.return_types.{operator}(\n{items})"

    return type(operator, (collections.namedtuple("Result", names),), {"__slots__": (), "__repr__": text})
