"""Records one function on many kinds of input."""

from collections.abc import Callable, Sequence
from math import inf, nan

import torch
from recorder import case, ints, rand, type_names
from torch import Tensor

Function = Callable[..., Tensor | Sequence[Tensor]]

DTYPES = [
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64,
    torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128,
]  # fmt: skip
EDGES = torch.tensor([-inf, -100, -1, -0.0, 0, 0.5, 1, 100, inf, nan])
KINKS = torch.tensor([-1.0, 0, 1, 2])


def sample(shape: Sequence[int], dtype: torch.dtype, low: float, high: float) -> Tensor:
    """Numbers of any type. Integers are small, and not zero."""
    if dtype.is_floating_point or dtype.is_complex:
        return rand(*shape, low=low, high=high, dtype=dtype)
    if dtype == torch.bool:
        return ints(*shape, high=2, dtype=dtype)
    signs = ints(*shape, high=2) * 2 - 1 if dtype.is_signed and low < 0 else 1
    return (ints(*shape, low=1, high=7) * signs).to(dtype)


def every_dtype(
    name: str, function: Function, *shapes: Sequence[int], low: float = -2, high: float = 2
) -> None:
    """Records `function` in each type that PyTorch takes, with gradients in single and double precision."""
    for dtype in DTYPES:
        inputs = [sample(shape, dtype, low, high) for shape in shapes]
        try:
            function(*inputs)
        except (RuntimeError, TypeError):
            continue
        try:
            case(f"{name}: {type_names[dtype]}", function, *inputs, grad=dtype.itemsize > 2)
        except RuntimeError:
            # PyTorch has the values but no gradient.
            case(f"{name}: {type_names[dtype]}", function, *inputs, grad=False)


def unary(
    name: str, function: Function | None = None, *, low: float = -2, high: float = 2, kinks: bool = True
) -> None:
    """Records an elementwise function in every type, at infinities and NaN, and at its kinks."""
    function = function or getattr(torch, name)
    every_dtype(name, function, [3], low=low, high=high)
    case(f"{name}: edges", function, EDGES, grad=False)
    if kinks:
        case(f"{name}: kinks", function, KINKS, smooth=False)


def binary(name: str, function: Function | None = None, *, low: float = -2, kinks: bool = True) -> None:
    """As `unary`, for two operands that broadcast."""
    function = function or getattr(torch, name)
    every_dtype(name, function, [2, 1], [2], low=low)
    edges = torch.tensor([-inf, -1, 0, 2, inf, nan])
    case(f"{name}: edges", function, edges[:, None], edges, grad=False)
    if kinks:
        case(f"{name}: kinks", function, *torch.cartesian_prod(KINKS[:3], KINKS[:3]).T, smooth=False)
