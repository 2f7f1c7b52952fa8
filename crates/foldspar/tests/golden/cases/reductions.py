from math import inf, nan

import torch
from recorder import case, ints, rand
from sweeps import Function, every_dtype
from torch import tensor
from torch.linalg import vector_norm

SPECIAL = tensor([[2, nan, 7, nan], [-inf, -inf, -inf, -inf], [inf, 1, -inf, 0], [1, 0, 3, 2]])
TIES = tensor([[1.0, 3, 3, 1], [2, 2, 2, 2], [0, 0, 0, 0], [0, 2, 0, 3], [4, 0, 2, 3]])


def reduction(name: str, function: Function, *, ties: bool = True, special: bool = True) -> None:
    every_dtype(name, function, [2, 3])
    if special:
        case(f"{name}: NaN and infinities", function, SPECIAL, grad=False)
    if ties:
        case(f"{name}: ties and zeros", function, TIES, smooth=False)
    for shape in [(), (0, 2), (2, 0)]:
        try:
            function(torch.zeros(shape))
        except (RuntimeError, IndexError):
            continue
        case(f"{name}: {shape}", function, rand(*shape), grad=False)


for name in "sum mean prod max min argmax argmin var std norm any all count_nonzero median nanmedian".split():
    reduction(name, getattr(torch, name))
for name in "sum mean prod max min argmax argmin var std any all median nanmedian".split():
    reduction(f"{name}_dim", lambda x, name=name: getattr(torch, name)(x, dim=-1, keepdim=True))
for name in "amax amin logsumexp nansum nanmean".split():
    reduction(name, lambda x, name=name: getattr(torch, name)(x, dim=-1))
reduction("count_nonzero_dim", lambda x: x.count_nonzero(0))
case("sum of two dimensions", lambda x: x.sum((0, -1)), rand(2, 3, 2))
case("var_mean", lambda x: torch.var_mean(x, (0, 2), correction=0, keepdim=True), rand(2, 3, 2))
case("std_mean", lambda x: torch.std_mean(x, 1, correction=0.5), rand(2, 3))
case("var: far from zero", torch.var, tensor([10000.0, 10001, 10002]), grad=False)
case("prod_dim: one zero", lambda x: x.prod(-1, keepdim=True), tensor([[2.0, 0, 3], [0, 0, 2]]))
case("logsumexp: large", lambda x: x.logsumexp(-1), tensor([1000.0, 999]), grad=False)
case("nanmean: NaN", lambda x: x.nanmean(-1), tensor([[1, nan, 2]]), smooth=False)
ORDERS = [0, 1, 2, 3, 0.5, -1, inf, -inf]
case("norms", lambda x: [vector_norm(x, p, dim=0) for p in ORDERS], rand(3, 2))
case(
    "norms: complex", lambda x: [vector_norm(x, p, dim=0) for p in ORDERS], rand(3, 2, dtype=torch.complex64)
)
case("norms: zeros", lambda x: [vector_norm(x, p, dim=0) for p in ORDERS], TIES.T, smooth=False)
case("norm: half", torch.norm, tensor([300.0, 400]).half(), grad=False)
case("dist", lambda a, b: a.dist(b, 3), rand(2, 3), rand(3))
case("renorm", lambda x: x.renorm(2, 0, 1.5), rand(4, 2))

for name in "cumsum cumprod logcumsumexp cummax cummin".split():
    function = getattr(torch, name)
    if name == "logcumsumexp":
        case(name, lambda x: x.logcumsumexp(-1), rand(2, 4))
        case(f"{name}: edges", lambda x: x.logcumsumexp(-1), SPECIAL, grad=False)
        case(f"{name}: half", lambda x: x.logcumsumexp(-1), rand(4).half(), grad=False)
    else:
        reduction(name, lambda x, f=function: f(x, -1))
    case(f"{name} down", lambda x, f=function: f(x, 1), rand(2, 3, 2))
case("cumprod: zeros", lambda x: x.cumprod(-1), TIES)
reduction("diff", lambda x: x.diff(2, -1))
case("trapezoid", lambda x: torch.trapezoid(x, dx=0.5, dim=0), rand(4, 2))

reduction("sort", lambda x: x.sort(dim=-1, stable=True))
reduction("sort down", lambda x: x.sort(dim=0, descending=True, stable=True))
reduction("argsort", lambda x: x.argsort(dim=-1, stable=True))
reduction("mode", lambda x: x.mode(-1), special=False)
reduction("kthvalue", lambda x: x.kthvalue(2, -1).values, ties=False)
case("topk", lambda x: [*x.topk(2, 0), *x.topk(3, -1, largest=False), *x.topk(0, 1)], rand(3, 20))
case(
    "topk: NaN",
    lambda x: [*x.topk(2, 0), *x.topk(3, -1, largest=False), *x.topk(0, 1)],
    tensor([[1, nan, 2, 0], [3, 4, -1, 9]]),
    grad=False,
)
METHODS = ["linear", "lower", "higher", "nearest", "midpoint"]
case("quantile", lambda x: x.quantile(0.3), rand(2, 3))
for label, x in [("plain", rand(4, 2)), ("NaN", tensor([[1, nan], [nan, nan], [3, nan], [0, nan]]))]:
    for name in ["quantile", "nanquantile"]:
        case(
            f"{name}s: {label}",
            lambda x, q, name=name: [
                getattr(torch, name)(x, q, 0, True, interpolation=method) for method in METHODS
            ],
            x,
            tensor([0.1, 0.45, 0.8]),
            grad=label == "plain",
        )

every_dtype("unique", lambda x: x.detach().unique(), [2, 4])
case("unique: NaN", torch.unique, tensor([nan, 1, 0, nan, 1]), grad=False)
case("unique_consecutive", torch.unique_consecutive, ints(2, 5, high=2))
for label, x in [("plain", ints(6, 2, high=2)), ("empty", ints(0, high=2))]:
    case(f"unique_with: {label}", lambda x: x.unique(return_inverse=True, return_counts=True), x)
case("unique columns", lambda x: x.unique(return_inverse=True, return_counts=True, dim=1), ints(2, 7, high=2))
case("consecutive rows", lambda x: x.unique_consecutive(True, True, 0), ints(9, 2, high=2))
case("bincount", lambda x: x.bincount(minlength=3), ints(9, high=5, dtype=torch.uint8))
case("bincount: empty", lambda x: x.bincount(minlength=3), ints(0, high=5))
case("weighted bincount", torch.bincount, ints(6, high=3), rand(6), grad=False)
case("histc", lambda x: [x.histc(4), x.histc(3, -1, 1)], rand(20), grad=False)
every_dtype("nonzero", lambda x: (x * tensor([True, False, True])).nonzero(), [2, 2, 3])
for x in [tensor(1), tensor(0), ints(0, 3, high=2)]:
    case(f"nonzero of {x.dim()} dimensions: {x.sum()}", torch.nonzero, x)
case("nonzero_static", lambda x: [x.nonzero_static(size=size) for size in (1, 4)], tensor([[0, 1], [1, 0]]))
for label, rows, values in [
    ("vector", tensor([1, 2, 2, inf]), tensor([[2, nan], [-inf, inf]])),
    ("rows", tensor([[1, 3, 3], [0, 5, 9]]), tensor([[3, 4], [0, 10]])),
    ("promotes", tensor([1, 2]), tensor([1.5])),
    ("empty", rand(0), rand(2)),
]:
    case(
        f"searchsorted: {label}",
        lambda a, b: [torch.searchsorted(a, b, right=r) for r in (False, True)],
        rows,
        values,
    )
case("isin", torch.isin, ints(2, 4, high=6), tensor([[4, 1], [0, 4]]))
case("isin: NaN", torch.isin, tensor([nan, 1, 2.5]), tensor([nan, 1]), grad=False)
case("isin: empty", torch.isin, ints(2, high=6), ints(0, high=1))
