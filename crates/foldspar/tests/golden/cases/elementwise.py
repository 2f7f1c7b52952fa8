from math import inf, nan

import torch
from recorder import case, ints, rand
from sweeps import EDGES, KINKS, binary, every_dtype, unary
from torch import special, tensor

HALVES = [torch.float16, torch.bfloat16]

for name in """
    neg reciprocal square abs signbit round floor ceil trunc frac exp exp2 expm1 sin cos atan sinh cosh
    tanh asinh deg2rad rad2deg erf erfc i0 sinc isnan isinf isposinf isneginf isfinite isreal logical_not
    angle real nan_to_num
""".split():
    unary(name)
for name in ["sqrt", "rsqrt", "log", "log2", "log10", "log1p"]:
    unary(name, low=0.2)
for name in ["asin", "acos", "atanh", "erfinv", "tan"]:
    unary(name, low=-0.9, high=0.9)
unary("acosh", low=1.2, high=3)
unary("lgamma", low=0.5, kinks=False)
unary("digamma", low=0.5, kinks=False)
unary("sign", torch.sgn)
unary("i1", special.i1)
# PyTorch rounds each step of these two to a half type, and so is less accurate there.
unary("ndtr", lambda x: special.ndtr(x.float()).to(x.dtype) if x.dtype in HALVES else special.ndtr(x))
unary(
    "logit",
    lambda x: x.float().logit().to(x.dtype) if x.dtype in HALVES else x.logit(),
    low=0.1,
    high=0.9,
    kinks=False,
)
case("logit: poles", torch.logit, tensor([0.0, 1]), smooth=False)
unary("entr", special.entr, low=0.2, kinks=False)
case("round to tenths", lambda x: x.round(decimals=1), tensor([0.26, -1.234, 7.0]))
case("round to tens", lambda x: x.round(decimals=-1), tensor([14.0, 15, 25, -36]), grad=False)
unary("nan_to_num_with", lambda x: x.nan_to_num(1, 2, 3))
unary("clamp to numbers", lambda x: x.clamp(0, 1))
unary("power of a number", lambda x: x.pow(0.5), low=0.2)
every_dtype("polygamma", lambda x: x.polygamma(2), [3], low=1)
every_dtype("mvlgamma", lambda x: x.mvlgamma(3), [3], low=1.5, high=4)
every_dtype("bitwise_not", torch.bitwise_not, [3])
every_dtype("imag", torch.imag, [3])
every_dtype("view_as_real", torch.view_as_real, [3])
case("view_as_complex", torch.view_as_complex, rand(3, 2))
for name in ["abs", "angle"]:
    case(f"{name}: complex zero", getattr(torch, name), tensor([0j, 1j]), smooth=False)
case("sign: complex zero", torch.sgn, tensor([0j, 1j]), smooth=False)
for name in ["isinf", "isnan", "isfinite"]:
    case(f"{name}: complex edges", getattr(torch, name), torch.complex(EDGES, EDGES.roll(3)), grad=False)

for name in """
    add sub mul div maximum minimum fmax fmin atan2 copysign logaddexp logaddexp2 hypot eq ne lt le gt ge
    logical_and logical_or logical_xor isclose clamp_min clamp_max
""".split():
    binary(name)
for name in ["remainder", "fmod", "nextafter", "heaviside"]:
    binary(name, kinks=False)
binary("floor_divide", lambda a, b: a.div(b, rounding_mode="floor"), kinks=False)
binary("trunc_divide", lambda a, b: a.div(b, rounding_mode="trunc"), kinks=False)
binary("pow", low=0.2)
binary("xlogy", low=0.2, kinks=False)
binary("xlog1py", special.xlog1py, low=0.2, kinks=False)
binary("isclose_with", lambda a, b: a.isclose(b, rtol=0.5, atol=0.25, equal_nan=True))
for name in """
    gcd lcm bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift float_power
""".split():
    every_dtype(name, getattr(torch, name), [2, 1], [2], low=0.2 if name == "float_power" else -2)
for dtype in [torch.float32, torch.float64]:
    case(f"complex: {dtype}", torch.complex, rand(2, 1, dtype=dtype), rand(2, dtype=dtype))
    case(f"polar: {dtype}", torch.polar, rand(2, 1, low=0.1, dtype=dtype), rand(2, dtype=dtype))
case("one bound", lambda x: [x.clamp(min=0), x.clamp(max=1)], KINKS, smooth=False)
case("add: integers and half", torch.add, tensor([2049]), tensor([1.0]).half(), grad=False)
case("mul: half and 0-dim", torch.mul, tensor([1e-3]).half(), tensor(1e5), grad=False)
case("ldexp", torch.ldexp, rand(3), rand(3))
case("ldexp: whole powers", torch.ldexp, rand(3), ints(3, low=-3, high=4), grad=False)
case("lcm: zeros", torch.lcm, tensor([0, 0, 4]), tensor([0, 3, 0]))
case("bitwise_left_shift: far", torch.bitwise_left_shift, tensor([1, -1, 3]), tensor([64, 63, -1]))
case("bitwise_right_shift: far", torch.bitwise_right_shift, tensor([1, -9, -3]), tensor([64, 99, -1]))
case("add: wraps", torch.add, tensor([127, -128], dtype=torch.int8), tensor([1, -1], dtype=torch.int8))
case("add: 0-dim and empty", torch.add, rand(), rand(0, 2))
case("mul: real and complex", torch.mul, rand(2), rand(2, dtype=torch.complex64))
case("eq: half and 0-dim", torch.eq, tensor([0.1, 0.2]).half(), tensor(0.1))
case("eq: integers and half", torch.eq, tensor([2049, 3]), tensor([2048.0, 3]).half())
case("isclose: large integers", torch.isclose, tensor([100000, 1000]), tensor([100001, 1001]))
case("isposinf: largest integer", torch.isposinf, tensor([2**63 - 1]))
case("below a number", lambda x: x < 0.1, tensor([0.1, 0.0999]).half())
case("below a number: integers", lambda x: x < 0.1, tensor([0, 1]))

every_dtype("add_scaled", lambda a, b: a.add(b, alpha=2) if a.dtype != torch.bool else a - b, [2], [2])
every_dtype("addcmul", lambda x, a, b: x.addcmul(a, b, value=2), [2], [2, 1], [2])
every_dtype("addcdiv", lambda x, a, b: x.addcdiv(a, b, value=2), [2], [2, 1], [2], low=0.5)
every_dtype("lerp", torch.lerp, [4], [4], [4], low=-1, high=1.5)
every_dtype("clamp", torch.clamp, [6], [6], [6])
case(
    "clamp: NaN",
    torch.clamp,
    tensor([nan, 1, 1, inf]),
    tensor([0, nan, 0, 0]),
    tensor([2, 2, nan, 2]),
    grad=False,
)
case("clamp: kinks", torch.clamp, tensor([0.0, 1, 1]), tensor([0.0, 0, 1]), tensor([1.0, 1, 1]), smooth=False)
every_dtype("where_cond", lambda m, a, b: torch.where(m != 0, a, b), [2, 2], [2], [2, 1])
case(
    "where_cond: hides NaN",
    lambda m, a, b: torch.where(m != 0, a, b),
    tensor([1, 0]),
    tensor([1, nan]),
    rand(2),
    smooth=False,
)
case("where with numbers", lambda m: torch.where(m, 1, 0.5), tensor([True, False]))
every_dtype("masked_fill", lambda x: x.masked_fill(tensor([True, False]), 3), [2, 2])
case("masked_fill with a tensor", lambda x, y: x.masked_fill(tensor([True, False]), y), rand(2, 2), rand())


def in_place(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    z = (x * 1).mul_(y).add_(1).div_(2).sub_(y).addcmul_(x, y, value=0.5).clamp_(-1, 1).lerp_(y, 0.25)
    return z.pow_(2).masked_fill_(x > 1, 3).neg_().exp_()


case("in place", in_place, rand(2, 3), rand(3))
