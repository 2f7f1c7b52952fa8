from typing import Any

import torch
from recorder import case, ints, rand
from sweeps import every_dtype
from torch import Tensor, tensor

ALL = slice(None)
ROWS, MASK = tensor([[0], [-1]]), tensor([[True, False, True], [False, False, True]])
# The Rust test lists the same indices, in the same order.
INDICES: list[Any] = [
    -1,
    (1, slice(1, None), -2),
    (ALL, slice(None, None, 2), slice(-3, 99)),
    (None, ..., 0, None),
    (ALL, slice(2, 1)),
    [1, 0],
    (ALL, [2, -3]),
    (ROWS, [0, 2]),
    (ROWS, ALL, [1, 3]),
    (ALL, ROWS, [1, 3]),
    (0, ALL, [1, 3]),
    (slice(1, None), [0, 1], None, [1, 2]),
    (tensor(1), ALL, [0, 2]),
    MASK,
    (MASK, slice(1, 3)),
    (..., tensor([True, False, False, True])),
    tensor(True),
    (0, tensor(False)),
    (ALL, ints(0, high=1)),
]


def put(x: Tensor, index: Any, values: Tensor) -> Tensor:
    result = x.clone()
    result[index] = values
    return result


case("index", lambda x: [x[index] for index in INDICES], rand(2, 3, 4))
case("index_put", lambda x: [put(x, index, x[index] * x[index]) for index in INDICES], rand(2, 3, 4))
case("index_put_", lambda x: [put(x, index, tensor(7)) for index in INDICES], ints(2, 3, 4, high=5))
case("backward steps", lambda x: [x.flip(0), x[1:5].flip(0)[::2], x[:2].flip(0), x], rand(6))
case("put where a mask is true", lambda x, y: put(x, x > 0, y), rand(2, 3), rand())
case(
    "put broadcasts",
    lambda x, y: put(x, (ALL, slice(1, 3)), y),
    rand(2, 4),
    rand(1, 1, 2, dtype=torch.float64),
)
case(
    "index_accumulate",
    lambda x, y: x.index_put((tensor([1, -1, 0]), tensor([2, 2, 2])), y, True),
    rand(2, 3),
    rand(3),
)

LIST, GRID = tensor([2, 0, 2]), tensor([[2, 0, 2, 2], [1, 1, 0, 2]])
every_dtype("index_select", lambda x: x.index_select(-1, LIST), [2, 3])
case("index_select of a number", lambda x: x.index_select(0, tensor([0])), rand())
every_dtype("gather", lambda x: x.gather(1, GRID), [3, 3])
case("embedding", torch.nn.functional.embedding, GRID.int(), rand(3, 2))
case("take", torch.take, rand(2, 3), tensor([[5, -6], [1, 1]]))
case("take_along_dim", lambda x, index: x.take_along_dim(index, 1), rand(2, 3), tensor([[2, 0]]))
case(
    "take_along_dim: negative",
    lambda x, index: x.take_along_dim(index, 1),
    rand(2, 3),
    tensor([[-3]]),
    grad=False,
)
case("masked_select", torch.masked_select, rand(3), MASK)
case("masked_scatter", torch.masked_scatter, rand(2, 3), MASK, rand(2, 2))
every_dtype("scatter", lambda x, y: x.scatter(1, tensor([[2, 0]]), y), [2, 3], [2, 3])
case("scatter a number", lambda x: x.scatter(-1, GRID[:, :1], 5), rand(2, 3))
every_dtype("scatter_add", lambda x, y: x.scatter_add(1, GRID, y), [2, 4], [2, 4])
every_dtype("index_add", lambda x, y: x.index_add(0, LIST, y), [3, 2], [3, 2])
case("index_copy", lambda x, y: x.index_copy(1, LIST[:2], y), rand(2, 3), rand(2, 2))
case("index_fill", lambda x, y: x.index_fill(1, tensor([2, 0]), y), rand(2, 3), rand())
case(
    "scatters in place",
    lambda x, y: (x * 1).index_add_(1, LIST, y).scatter_add_(1, GRID[:, :3], y).index_fill_(1, LIST[1:2], 3),
    rand(2, 3),
    rand(2, 3),
)


def reductions(x: Tensor, y: Tensor, include_self: bool) -> list[Tensor]:
    names = ["sum", "prod", "mean", "amax", "amin"]
    return [x.scatter_reduce(1, GRID, y, name, include_self=include_self) for name in names]


for include_self, name in [(True, "scatter_reduce"), (False, "scatter_reduce without self")]:
    for label, x, y in [
        ("floats", rand(2, 4), rand(2, 4)),
        (
            "integers",
            ints(2, 4, low=-9, high=9, dtype=torch.int32),
            ints(2, 4, low=-9, high=9, dtype=torch.int32),
        ),
    ]:
        case(f"{name}: {label}", lambda x, y, own=include_self: reductions(x, y, own), x, y)
ties = tensor([[1.0, 0, 2, 1], [0, 3, 1, 1]]), tensor([[2.0, 0, 2, 0], [3, 3, 2, 1]])
case("scatter_reduce: ties and zeros", lambda x, y: reductions(x, y, True), *ties, smooth=False)
case(
    "complex product",
    lambda x, y: x.scatter_reduce(1, GRID, y, "prod"),
    *(rand(2, 4, dtype=torch.complex64) for _ in "xy"),
    grad=False,
)
case(
    "index_reduce",
    lambda x, y: [x.index_reduce(0, LIST, y, name, include_self=False) for name in ("prod", "mean", "amax")],
    rand(3, 2),
    rand(3, 2),
)
case("slice", lambda x: x[:, 1:-1:2], rand(2, 6))
case("slice_scatter", lambda x, y: x.slice_scatter(y, 1, 1, 99, 2), rand(2, 5), rand(2, 2))
case("select_scatter", lambda x, y: x.select_scatter(y, 1, -1), rand(2, 3), rand(2))
case("diagonal_scatter", lambda x, y: x.diagonal_scatter(y, -1, 2, 0), rand(2, 2, 4), rand(2, 2))
