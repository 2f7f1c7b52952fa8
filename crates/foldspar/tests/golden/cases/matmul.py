import torch
from recorder import case, ints, rand
from torch.nn.functional import linear

for a, b in [
    ((3, 4), (4, 2)),
    ((4,), (4,)),
    ((4,), (4, 2)),
    ((3, 4), (4,)),
    ((2, 3, 4), (4, 2)),
    ((3, 4), (2, 4, 2)),
    ((4,), (2, 4, 3)),
    ((2, 1, 2, 3), (3, 3, 2)),
    ((5, 1), (1, 6)),
    ((2, 0), (0, 3)),
    ((0, 2), (2, 3)),
    ((0, 2, 3), (3, 2)),
]:
    case(f"matmul: {a} by {b}", torch.matmul, rand(*a), rand(*b))
case("matmul: complex", torch.matmul, rand(2, 3, dtype=torch.complex64), rand(3, 2, dtype=torch.complex64))
case("matmul: integers", torch.matmul, ints(2, 3, low=-9, high=9), ints(3, 2, low=-9, high=9))
for shape in [(4,), (3, 4), (2, 3, 4)]:
    case(f"linear: {shape}", linear, rand(*shape), rand(5, 4), rand(5))
case("one weight twice", lambda x, w: linear(linear(x, w).tanh(), w), rand(1, 6), rand(6, 6, low=-1, high=1))
