"""Writes PyTorch's answers for each elementwise primitive on awkward numbers, for the CPU kernels' tests.

Each line is `FUNCTION DTYPE VALUES...`. A unary function takes each value of the latest `inputs` line, and
a binary one each pair from the latest `left` and `right` lines. A complex value is `RE,IM`.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor

TARGET = Path(__file__).parent.parent / "crates/foldspar-cpu/src/tests/functions.txt"
INF, NAN = math.inf, math.nan

EXACT = "Neg Abs Relu Sign SignBit Floor Ceil Trunc Round"
ELEMENTARY = (
    "Sqrt Exp Exp2 Expm1 Log Log2 Log10 Log1p Sigmoid "
    "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
)
SPECIAL = "Erf Erfc Erfinv Lgamma Digamma I0 I1"
ORDERED = "Pow Div FloorDiv Remainder Fmod Max Min Eq Lt Le"

REALS = [0.0, -0.0, 1e-20, 0.3, -0.5, 0.999, 1, -1, 1.5, 2.5, -2.5, -3, 7.25, 30, -80, 1e30, INF, -INF, NAN]
REAL_PAIRS = [0.0, -0.0, 0.1, 1, -1, -2.5, 3, INF, -INF, NAN]
COMPLEXES = [
    1e-9 + 1e-9j,
    0.3 + 0.4j,
    -1.5 + 2j,
    2 + 0j,
    complex(2, -0.0),
    -4 + 0j,
    complex(-4, -0.0),
    3j,
    30 - 1j,
]


def polygamma(orders: Tensor, x: Tensor) -> Tensor:
    return torch.stack([torch.polygamma(int(order), value) for order, value in zip(orders, x, strict=True)])


RENAMED: dict[str, Callable[..., Tensor]] = {
    "Sign": torch.sgn,
    "I1": torch.special.i1,
    "Conj": torch.conj_physical,
    "BitNot": torch.bitwise_not,
    "FloorDiv": torch.floor_divide,
    "Div": lambda a, b: a / b if a.is_floating_point() or a.is_complex() else a.div(b, rounding_mode="trunc"),
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Polygamma": polygamma,
    "BitAnd": torch.bitwise_and,
    "BitOr": torch.bitwise_or,
    "BitXor": torch.bitwise_xor,
    "Shl": torch.bitwise_left_shift,
    "Shr": torch.bitwise_right_shift,
}


def line(name: str, values: Tensor) -> str:
    def text(part: Tensor) -> str:
        wide = part.float() if part.dtype in (torch.float16, torch.bfloat16) else part
        return str((wide.long() if wide.dtype == torch.bool else wide).numpy()).removesuffix(".0")

    texts = (
        f"{text(value.real)},{text(value.imag)}" if value.is_complex() else text(value) for value in values
    )
    return " ".join([name, str(values.dtype).removeprefix("torch."), *texts])


def results(names: str, *operands: Tensor) -> Iterator[str]:
    for name in names.split():
        function = RENAMED.get(name) or getattr(torch, name.lower())
        yield line(name, function(*operands).to(operands[0].dtype))


def unary(names: str, x: Tensor) -> Iterator[str]:
    yield line("inputs", x)
    yield from results(names, x)


def binary(names: str, a: Tensor, b: Tensor) -> Iterator[str]:
    yield from (line("left", a), line("right", b))
    yield from results(names, a.repeat_interleave(len(b)), b.repeat(len(a)))


def cases() -> Iterator[str]:
    for dtype in (torch.float32, torch.float64):
        x, pairs = torch.tensor(REALS, dtype=dtype), torch.tensor(REAL_PAIRS, dtype=dtype)
        yield from unary(f"{EXACT} {ELEMENTARY} {SPECIAL}", x)
        yield from binary(f"{ORDERED} Atan2 Hypot CopySign NextAfter", pairs, pairs)
    points = torch.tensor([0.1, 1, 2.5, 40, -0.3, -7.7, INF, NAN], dtype=torch.float64)
    yield from binary("Polygamma", torch.tensor([0, 1, 2, 3, 6], dtype=torch.float64), points)
    for dtype in (torch.float16, torch.bfloat16):
        pairs = torch.tensor([0.0, 1, -2.5, INF, -INF, NAN], dtype=dtype)
        yield from binary("NextAfter", pairs, pairs)
    for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64):
        limits = torch.iinfo(dtype)
        x = torch.tensor([0, 1, -1, -9, 9, limits.min + 1, limits.max, limits.min]).to(dtype)
        yield from unary(f"{EXACT} BitNot", x)
        others = torch.tensor([1, -1, 4, -4, 7, 33, 64]).to(dtype)
        # The least integer over -1 stops PyTorch with a signal.
        yield from binary(f"{ORDERED} BitAnd BitOr BitXor Shl Shr Gcd", x[:-1], others)
    for dtype in (torch.complex64, torch.complex128):
        z = torch.tensor(COMPLEXES, dtype=dtype)
        yield from unary(f"Neg Abs Sign Conj Real Imag {ELEMENTARY}", z)
        yield from binary("Mul Div Pow", z[1:4], z[1:4])


if __name__ == "__main__":
    TARGET.write_text("".join(f"{case}\n" for case in cases()))
