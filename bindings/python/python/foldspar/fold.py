"""Dynamic batching for PyTorch modules, with the interface of the `torchfold` package.

>>> fold = Fold()
>>> left, right = fold.add("leaf", 3), fold.add("leaf", 5)
>>> root = fold.add("branch", left, right)
>>> (roots,) = fold.apply(model, [[root]])  # Calls `model.leaf` once, and then `model.branch`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor

from . import _native
from ._rows import Values

__all__ = ["Fold", "Unfold"]


class Fold(_native.Calls):
    """Records calls to a module's methods one example at a time, and runs them in batches.

    `volatile` turns gradients off while they run, and `cuda` puts the integer arguments on the GPU.
    """

    Node = _native.Node

    def __init__(self, volatile: bool = False, cuda: bool = False) -> None:
        self.volatile = volatile
        self._cuda = cuda

    def cuda(self) -> Self:
        self._cuda = True
        return self

    def apply(self, nn: Any, nodes: Iterable[Iterable[_native.Node | Tensor | int]]) -> list[Tensor]:
        """Runs every call on `nn`, and returns a tensor with the rows of each list in `nodes`."""
        run, values = self._start([tuple(wanted) for wanted in nodes]), Values(self._cuda)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.volatile), values:
            run.declare(values.add(self._tensors()))
            while batch := run.advance():
                op, recipes = batch
                result = getattr(nn, op)(*values.make(recipes))
                is_tuple = isinstance(result, tuple | list)
                run.finish(values.add(result if is_tuple else [result]), is_tuple)
            return values.make(run.results())

    def __repr__(self) -> str:
        lines = []
        for step, (op, calls, args) in enumerate(self._schedule()):
            first = ", ".join(str(arg.size() if isinstance(arg, Tensor) else arg) for arg in args)
            lines.append(f"{step} step:\n\t{op} = {calls} x ({first})\n")
        return "".join(lines)


class Unfold:
    """Stands in for a `Fold`, but runs each call on `nn` at once, so that a fault shows where it is made."""

    class Node:
        """The result of a call."""

        def __init__(self, tensor: Any) -> None:
            self.tensor = tensor

        def split(self, num: int) -> list[Unfold.Node]:
            return [Unfold.Node(self.tensor[part]) for part in range(num)]

        def nobatch(self) -> Self:
            return self

        def __repr__(self) -> str:
            return str(self.tensor)

    def __init__(self, nn: Any, volatile: bool = False, cuda: bool = False) -> None:
        self.nn = nn
        self.volatile = volatile
        self._cuda = cuda

    def cuda(self) -> Self:
        self._cuda = True
        return self

    def add(self, op: str, *args: Node | Tensor | int) -> Node:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.volatile):
            return Unfold.Node(getattr(self.nn, op)(*map(self._value, args)))

    def apply(self, nn: Any, nodes: Iterable[Iterable[Node | Tensor | int]]) -> list[Tensor]:
        if nn is not self.nn:
            raise ValueError("Unfold: `apply` got another module than the one that ran the calls")
        return [torch.cat([self._value(node) for node in wanted]) for wanted in nodes]

    def _value(self, arg: Node | Tensor | int) -> Tensor:
        if isinstance(arg, Unfold.Node):
            return arg.tensor
        return torch.tensor([arg], device="cuda" if self._cuda else None) if isinstance(arg, int) else arg
