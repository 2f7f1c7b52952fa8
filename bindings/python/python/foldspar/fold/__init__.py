"""Dynamic batching for PyTorch modules, with the interface of the `torchfold` package.

>>> fold = Fold()
>>> left, right = fold.add("leaf", 3), fold.add("leaf", 5)
>>> root = fold.add("branch", left, right)
>>> (roots,) = fold.apply(model, [[root]])  # Calls `model.leaf` once, and then `model.branch`.
"""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

from .. import _native, _types
from .._creation import tensor
from .._devices import find_device
from ._values import FoldsparValues, Values

__all__ = ["Fold", "Unfold"]


class _Settings:
    def __init__(
        self, volatile: bool = False, cuda: bool = False, *, device: _types.Place | None = None
    ) -> None:
        self.volatile = volatile
        self._cuda = cuda
        self._device = None if device is None else find_device(device)

    def cuda(self) -> Self:
        """Puts the integer arguments on PyTorch's GPU."""
        self._cuda = True
        return self

    def _values(self) -> Values:
        if self._device is not None:
            return FoldsparValues(self._device)
        from ._pytorch import TorchValues

        return TorchValues(self._cuda)


class Fold(_Settings, _native.Calls):
    """Records calls to a module's methods one example at a time, and runs them in batches.

    `volatile` turns gradients off while they run, and `cuda` puts the integer arguments on the GPU. With a
    `device`, the methods take and give foldspar's tensors instead of PyTorch's, and the integers go there.
    """

    Node = _native.Node

    def apply(self, nn: Any, nodes: Iterable[Iterable[Any]]) -> list[Any]:
        """Runs every call on `nn`, and returns a tensor with the rows of each list in `nodes`."""
        values = self._values()
        run = self._start([tuple(wanted) for wanted in nodes], values.has_pools)
        with values.running(self.volatile):
            run.declare(values.add(self._tensors()))
            while batch := run.advance():
                op, recipe = batch
                result = getattr(nn, op)(*values.make(*recipe))
                is_tuple = isinstance(result, tuple | list)
                run.finish(values.add(result if is_tuple else [result]), is_tuple)
            return values.make(*run.results())

    def __repr__(self) -> str:
        lines = []
        for step, (op, calls, args) in enumerate(self._schedule()):
            first = ", ".join(str(getattr(arg, "shape", arg)) for arg in args)
            lines.append(f"{step} step:\n\t{op} = {calls} x ({first})\n")
        return "".join(lines)


class Unfold(_Settings):
    """Stands in for a `Fold`, but runs each call on `nn` at once, so that a fault shows where it is made."""

    class Node:
        """The result of a call."""

        def __init__(self, tensor: Any) -> None:
            self.tensor = tensor

        def split(self, num: int) -> list[Unfold.Node]:
            """A node for each of the `num` results of the call."""
            return [Unfold.Node(self.tensor[part]) for part in range(num)]

        def nobatch(self) -> Self:
            """The node itself, since nothing is batched."""
            return self

        def __repr__(self) -> str:
            return str(self.tensor)

    def __init__(
        self, nn: Any, volatile: bool = False, cuda: bool = False, *, device: _types.Place | None = None
    ) -> None:
        super().__init__(volatile, cuda, device=device)
        self.nn = nn

    def add(self, op: str, *args: Any) -> Node:
        """Calls the method `op` now."""
        values = self._values()
        with values.running(self.volatile):
            return Unfold.Node(getattr(self.nn, op)(*(_value(arg, values) for arg in args)))

    def apply(self, nn: Any, nodes: Iterable[Iterable[Any]]) -> list[Any]:
        """A tensor with the rows of each list in `nodes`."""
        if nn is not self.nn:
            raise ValueError("Unfold: `apply` got another module than the one that ran the calls")
        values = self._values()
        return [values.cat([_value(node, values) for node in wanted]) for wanted in nodes]


def _value(arg: Any, values: Values) -> Any:
    if isinstance(arg, Unfold.Node):
        return arg.tensor
    return (
        values.integers(tensor([int(arg)], device="cpu").__dlpack__()) if isinstance(arg, Integral) else arg
    )
