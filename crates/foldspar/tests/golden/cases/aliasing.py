"""Seeded programs that take views and write through them, with the gradients of what they leave behind."""

import contextlib
import random
from typing import Any

import torch
from programs import Program, compact
from recorder import rand, recorded
from torch import Tensor

chance = random.Random(0)


def some_view(x: Tensor) -> tuple[Any, ...]:
    dim, other = (chance.randrange(-x.dim(), x.dim()) if x.dim() else 0 for _ in range(2))
    size = x.shape[dim] if x.dim() else 1
    return chance.choice(
        [
            ("slice.Tensor", x, dim, chance.randrange(size), None, chance.choice([1, 2])),
            ("narrow", x, dim, -size, max(size - 1, 1)),
            ("select.int", x, dim, chance.randrange(-size, size)),
            ("transpose.int", x, dim, other),
            ("permute", x, chance.sample(range(x.dim()), x.dim())),
            ("movedim.int", x, dim, other),
            ("view", x, [-1]),
            ("reshape", x, [size, -1]),
            ("flatten.using_ints", x),
            ("contiguous", x),
            ("unsqueeze", x, dim),
            ("squeeze", x),
            ("diagonal", x, 0, dim, other),
            ("expand", x, [2, *x.shape]),
            ("unfold", x, dim, max(size // 2, 1), max(size // 2, 1)),
            ("as_strided", x, [2, 2], [3, 1], chance.choice([None, 1])),
            ("clone", x),
            ("to.dtype", x, torch.float32),
            # PyTorch does not differentiate writes to one of several views.
            *([] if x.requires_grad else [("chunk", x, 2, dim), ("unbind.int", x, dim), ("detach", x)]),
        ]
    )


def some_write(x: Tensor, number: Tensor) -> tuple[Any, ...]:
    return chance.choice(
        [
            ("add_.Tensor", x, number),
            ("sub_.Tensor", x, 3),
            ("mul_.Tensor", x, -2),
            ("copy_", x, number),
            ("fill_.Scalar", x, 7),
            ("neg_", x),
            ("zero_", x),
            ("unsqueeze_", x, 0),
            ("transpose_", x, 0, -1),
        ]
    )


def attempt(program: Program, call: tuple[Any, ...]) -> list[Tensor]:
    """The results, or none if PyTorch refuses."""
    with contextlib.suppress(RuntimeError, IndexError):
        result = program.call(*call)
        return [result] if isinstance(result, Tensor) else list(result)
    return []


def scramble(program: Program, base: Tensor, number: Tensor) -> list[Tensor]:
    live = [base]
    for _ in range(12):
        x = chance.choice(live[-2:] if chance.random() < 0.7 else live)
        if chance.random() < 0.6:
            live += [view for view in attempt(program, some_view(x)) if 0 < view.numel() <= 24]
        elif all(stride or size == 1 for size, stride in zip(x.shape, x.stride(), strict=True)):
            attempt(program, some_write(x, number))
    return [base, *chance.sample(live[1:], min(len(live) - 1, 2))]


for at in range(80):
    has_grad = at % 2 == 1
    x, number = (x.round(decimals=1).requires_grad_(has_grad) for x in (rand(2, 3, 2), rand()))
    program = Program(f"program {at}", [x, number])
    # Without gradients the writes reach the input itself. Some bases are not row-major.
    base = program.call("permute", x, [2, 0, 1]) if at % 4 > 1 else x
    shown = scramble(program, program.call("mul.Tensor", base, 2) if has_grad else base, number)
    for view in shown:
        program.expect(program.call("clone", view, memory_format=torch.contiguous_format))
    if has_grad:
        total = program.call("mul.Tensor", number, 1)
        for view in shown:
            total = program.call("add.Tensor", total, program.call("sum", program.call("sin", view)))
        program.expect(total)
        total.backward()
        program.case["grads"] = [
            compact(torch.zeros_like(x) if x.grad is None else x.grad) for x in (x, number)
        ]
    recorded.append(program.finish())
