"""What a model of the sweep is, and the table that the families fill."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

Inputs = dict[str, Tensor]


@dataclass
class Case:
    build: Callable[[], nn.Module]
    # The inputs for a batch size, and for a step by which the lengths that may vary grow.
    inputs: Callable[[int, int], Inputs]
    forms: str


CASES: dict[str, Case] = {}


def add(name: str, build: Callable[[], nn.Module], inputs: Callable[[int, int], Inputs], forms: str) -> None:
    CASES[name] = Case(build, inputs, f"plain {forms}")


def signal(*shape: int, growth: int = 0) -> Callable[[int, int], Inputs]:
    """One float input, whose last size grows."""
    return lambda batch, step: {"x": torch.randn(batch, *shape[:-1], shape[-1] + growth * step)}


class Call(nn.Module):
    """A function of a model and of keyword inputs, with the tensors in its result as a flat tuple."""

    def __init__(self, inner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(x for x in tree_leaves(self.function(self.inner, **inputs)) if isinstance(x, Tensor))


def positional(model: nn.Module) -> Call:
    return Call(model, lambda model, **inputs: model(*inputs.values()))
