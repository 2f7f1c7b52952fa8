"""How PyTorch prints. A case's tensor is its `values`, repeated to fill its `shape`."""

import math
import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from recorder import encode, rand, recorded
from torch import Tensor

inf, nan = math.inf, math.nan
dice = random.Random(0)

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
EXACT = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
SHAPES = [(), (1,), (7,), (40,), (2, 3), (1, 1), (3, 14), (9, 2), (2, 2, 3), (7, 1, 2), (2, 1, 2, 2)]


def show(values: Tensor, shape: tuple[int, ...], grad: bool = False, **options: Any) -> None:
    tensor = values[torch.arange(math.prod(shape)) % len(values)].view(shape).requires_grad_(grad)
    torch.set_printoptions(**({"profile": "default"} | options))
    recorded.append(
        {"values": encode(values), "shape": shape, "grad": grad, "options": options, "text": str(tensor)}
    )
    torch.set_printoptions(profile="default")


def reals() -> Tensor:
    scale, spread = 10 ** dice.choice([-6, -3, 0, 0, 0, 2, 4, 9]), dice.choice([0, 0, 1, 4])
    numbers = [round(dice.uniform(-9, 9), 3) * scale * 10 ** dice.randint(0, spread) for _ in range(5)]
    if dice.random() < 0.3:
        numbers = [round(number) for number in numbers]
    if dice.random() < 0.3:
        numbers[dice.randrange(5)] = dice.choice([nan, inf, -inf, 0.0, -0.0])
    return torch.tensor(numbers, dtype=torch.float64)


def drawn(dtype: torch.dtype) -> Tensor:
    if dtype in EXACT:
        return torch.tensor([dice.randint(-2, 2) * 7 ** dice.randint(0, 8) for _ in range(5)]).to(dtype)
    return (torch.complex(reals(), reals()) if dtype.is_complex else reals()).to(dtype)


for dtype in EXACT + FLOATS + COMPLEX:
    for shape in [(), (0,), (2, 0), (0, 3, 1), (2, 3), (1001,)]:
        show(drawn(dtype), shape)

EDGES = [
    [0.0, -0.0], [nan], [inf, -inf, nan], [nan, 1], [-inf, 0.5], [1, 1000], [1, 1001], [0.5, 500.5],
    [1e8], [1e8 + 8], [1e-4], [9e-5], [0.00005, 0.00015], [0.5, 1.5, 2.5], [0.125, 0.375],
    [9.99995, 1], [99999.5, 0.1], [1e-320, 1e308], [1e100, nan, 0],
]  # fmt: skip
VARIANTS: list[dict[str, Any]] = [
    {},
    {"precision": 0},
    {"precision": 2, "sci_mode": True},
    {"sci_mode": False},
]
for numbers in EDGES:
    for variant in VARIANTS:
        show(torch.tensor(numbers, dtype=torch.float64), (len(numbers),), **variant)
show(torch.tensor([-(2**63), 2**63 - 1]), (2,))

for shape in [(1000,), (2, 501), (501, 2), (6, 200), (7, 200), (11, 11, 11), (2, 1, 7, 80)]:
    for profile in ["default", "short"]:
        show(drawn(torch.int8), shape, profile=profile)
show(drawn(torch.bool), (1001,), profile="full")
for width in range(30, 60):
    show(
        torch.tensor([1.0, 2.0], dtype=torch.float64),
        (2, 2) if width % 2 else (3,),
        grad=True,
        linewidth=width,
    )

CHOICES: dict[str, list[Any]] = {
    "precision": [0, 1, 3, 8, 17],
    "threshold": [0, 5, 12],
    "edgeitems": [0, 1, 2, 4],
    "linewidth": [1, 20, 47, 120],
    "sci_mode": [True, False],
}
for _ in range(300):
    dtype = dice.choice(EXACT + 3 * FLOATS + 2 * COMPLEX)
    chosen = {name: dice.choice(values) for name, values in CHOICES.items() if dice.random() < 0.4}
    show(drawn(dtype), dice.choice(SHAPES), grad=dtype not in EXACT and dice.random() < 0.3, **chosen)

GRAPHS: dict[str, Callable[[Tensor], Tensor]] = {
    "add": lambda x: x + x,
    "sub": lambda x: x - 1,
    "mul": lambda x: x * 2,
    "div": lambda x: x / x,
    "neg": lambda x: -x,
    "exp": lambda x: x.exp(),
    "tanh": lambda x: x.tanh(),
    "relu": lambda x: x.relu(),
    "sigmoid": lambda x: x.sigmoid(),
    "sum": lambda x: x.sum(),
    "sum_dim": lambda x: x.sum(0),
    "mean": lambda x: x.mean(),
    "mean_dim": lambda x: x.mean(0, keepdim=True),
    "max": lambda x: x.max(),
    "max_dim": lambda x: x.max(0).values,
    "matmul": lambda x: x @ x,
    "linear": lambda x: F.linear(x, x, x[0]),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(1),
    "mse_loss": lambda x: F.mse_loss(x, x.t()),
    "cross_entropy": lambda x: F.cross_entropy(x, torch.tensor([0, 1])),
    "embedding": lambda x: F.embedding(torch.tensor([0, 1]), x),
    "reshape": lambda x: x.reshape(4),
    "t": lambda x: x.t(),
    "transpose": lambda x: x.transpose(0, 1),
    "permute": lambda x: x.permute(1, 0),
    "unsqueeze": lambda x: x.unsqueeze(0),
    "expand": lambda x: x.expand(2, 2, 2),
    "narrow": lambda x: x.narrow(0, 0, 1),
    "select": lambda x: x[0],
    "cat": lambda x: torch.cat([x, x]),
    "stack": lambda x: torch.stack([x, x]),
    "to": lambda x: x.double(),
    "copy": lambda x: x.clone(),
    "var": lambda x: x.var(),
    "std": lambda x: x.std(0),
    "norm": lambda x: x.norm(),
    "flip": lambda x: x.flip(0),
    "roll": lambda x: x.roll(1, 0),
    "repeat": lambda x: x.repeat(2, 1),
    "trace": lambda x: x.trace(),
    "log1p": lambda x: x.log1p(),
    "movedim": lambda x: x.movedim(0, 1),
    "add_scaled": lambda x: x.add(x, alpha=2),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "masked_select": lambda x: x.masked_select(x > 0),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "group_norm": lambda x: F.group_norm(x, 1),
    "max_pool2d": lambda x: F.max_pool2d(x[None, None], 2),
    "avg_pool2d": lambda x: F.avg_pool2d(x[None, None], 2),
    "with_logits": lambda x: F.binary_cross_entropy_with_logits(x, x.detach()),
}
for name, function in GRAPHS.items():
    recorded.append({"op": name, "grad_fn": type(function(rand(2, 2).requires_grad_()).grad_fn).__name__})
