"""Whole derivatives of a function, by one backward pass for each element of its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._native import Tensor
from ..ops import aten
from ._engine import grad, listed
from ._modes import Mode

__all__ = ["hessian", "jacobian"]


def _blocks(output: Tensor, inputs: list[Tensor], create_graph: bool) -> tuple[Tensor, ...]:
    if not output.requires_grad or not output.numel():
        return tuple(x.new_zeros(output.shape + x.shape) for x in inputs)
    rows = [grad(y, inputs, None, True, create_graph, materialize_grads=True) for y in output.reshape(-1)]
    columns = zip(*rows, strict=True)
    return tuple(aten.stack(column).view(output.shape + column[0].shape) for column in columns)


def jacobian(
    func: Callable[..., Any], inputs: Tensor | tuple[Tensor, ...], create_graph: bool = False
) -> Any:
    """The derivative of each output of `func` by each input, nested in tuples as those are."""
    with Mode(True):
        own = [(x if create_graph else x.detach()).clone().requires_grad_() for x in listed(inputs)]
        outputs = func(*own)
        blocks = [_blocks(output, own, create_graph) for output in listed(outputs)]
    nested = tuple(row[0] if isinstance(inputs, Tensor) else row for row in blocks)
    return nested[0] if isinstance(outputs, Tensor) else nested


def hessian(
    func: Callable[..., Tensor], inputs: Tensor | tuple[Tensor, ...], create_graph: bool = False
) -> Any:
    """The second derivatives of `func`, which gives one number."""

    def slopes(*own: Tensor) -> Any:
        found = grad(func(*own), own, create_graph=True, materialize_grads=True)
        return found[0] if isinstance(inputs, Tensor) else found

    return jacobian(slopes, inputs, create_graph)
