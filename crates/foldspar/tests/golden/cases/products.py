from math import inf, nan

import torch
from recorder import case, ints, rand
from sweeps import every_dtype

every_dtype("mm", torch.mm, [2, 3], [3, 2])
case("bmm", torch.bmm, rand(2, 2, 3), rand(2, 3, 1))
case("mv", torch.mv, rand(2, 3), rand(3))
every_dtype("dot", torch.dot, [3], [3])
case("vdot", torch.vdot, rand(3, dtype=torch.complex64), rand(3, dtype=torch.complex64))
case("outer", torch.outer, rand(2), rand(3))
case("inner", torch.inner, rand(2, 3), rand(2, 2, 3))
case("inner: 0-dim", torch.inner, rand(), rand(2, 3))
case("addmm", torch.addmm, rand(2, 1), rand(2, 3), rand(3, 2))
every_dtype("addmm_with", lambda *x: torch.addmm(*x, beta=2, alpha=3), [2], [2, 1], [1, 2], low=0.5)
case("baddbmm", torch.baddbmm, rand(2), rand(2, 2, 3), rand(2, 3, 2))
case(
    "baddbmm without self",
    lambda *x: torch.baddbmm(*x, beta=0, alpha=2),
    torch.tensor(nan),
    rand(1, 2, 3),
    rand(1, 3, 2),
    grad=False,
)
case("tensordot", lambda a, b: torch.tensordot(a, b, ([2, 0], [0, -1])), rand(2, 3, 4), rand(4, 1, 2))
case("kron", torch.kron, rand(2), rand(2, 3))
case("cross", lambda a, b: torch.linalg.cross(a, b, dim=0), rand(3, 2), rand(3, 1))
case("matrix_power", lambda x: [x.matrix_power(n) for n in (0, 1, 5)], rand(2, 2, 2, low=-1, high=1))
for label, a, b in [
    ("batch", rand(2, 2, 3), rand(3, 3)),
    ("many rows", rand(26, 2), rand(1, 2, low=3, high=4)),
]:
    case(f"cdist: {label}", lambda a, b: [torch.cdist(a, b, p) for p in (1, 2, 3, inf)], a, b)
case("pdist", torch.pdist, rand(4, 2))

# The Rust test reads each equation from its case's first input.
for equation, shapes in [
    ("ij,jk->ik", [(2, 3), (3, 2)]),
    ("ij,jk", [(2, 3), (3, 2)]),
    ("bA, b", [(2, 3), (2,)]),
    ("i,j->ji", [(2,), (3,)]),
    ("ii,->", [(3, 3), ()]),
    ("iji,jj->ij", [(2, 3, 2), (3, 3)]),
    ("...ij,...jk->...ik", [(2, 1, 2, 3), (2, 3, 2)]),
    ("a...b,b...", [(2, 3, 2), (2, 3)]),
    ("...i,i->", [(2, 3), (3,)]),
    ("ij,ij->i", [(2, 1), (2, 3)]),
    ("bhqd,bhkd->bhqk", [(2, 2, 1, 3), (2, 1, 2, 3)]),
    ("ijk,kl->l", [(2, 2, 3), (3, 2)]),
    ("ij,jk->ik", [(2, 0), (0, 2)]),
    ("ba", [(2, 3)]),
    ("iii->i", [(2, 2, 2)]),
    ("ij,kl,jk->il", [(2, 3), (2, 2), (3, 2)]),
    ("i,i,i->", [(3,), (3,), (3,)]),
]:
    text = torch.tensor(list(equation.encode()), dtype=torch.uint8)
    case(
        f"einsum of {len(shapes)}: {equation} {shapes}",
        lambda _, *x, e=equation: torch.einsum(e, *x),
        text,
        *(rand(*s) for s in shapes),
    )
case(
    "einsum of 2: integers",
    lambda _, *x: torch.einsum("ij,j", *x),
    torch.tensor(list(b"ij,j")),
    ints(2, 3, high=9),
    ints(3, high=9),
)

# The lengths are direct, split once, and prime.
for n in [1, 6, 40, 37]:
    case(
        f"fft: {n}",
        lambda z: [torch.fft.fft(z, dim=0), torch.fft.ifft(z, dim=0)],
        rand(n, 1, dtype=torch.complex128),
    )
case("rfft", lambda x: torch.fft.rfft(x, dim=1), rand(2, 5))
case(
    "irfft",
    lambda z: [torch.fft.irfft(z, n, dim=0) for n in (1, 3, 4, 5, 8)],
    rand(3, 2, dtype=torch.complex64),
)
