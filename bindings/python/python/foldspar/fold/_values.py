"""The tensors of one run of a fold, in either library."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

from .. import _types, autograd
from .._exchange import framework_of
from .._native import Tensor, borrow, gather_rows, is_grad_enabled
from ..ops import aten


class Values(abc.ABC):
    """They are numbered as `_native.Run` numbers them."""

    tensor_class: ClassVar[Any]
    has_pools: ClassVar[bool]

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._kinds: dict[object, int] = {}

    def add(self, values: Sequence[Any]) -> list[tuple[int, int, bool]]:
        """Keeps `values`, and gives for each its kind, its rows, and whether it requires a gradient."""
        self._values += values
        return [self._describe(value) for value in values]

    def _describe(self, value: Any) -> tuple[int, int, bool]:
        if not (is_tensor := isinstance(value, self.tensor_class)):
            _check_library(value)
        if not (is_tensor and (shape := value.shape)):
            return self._kinds.setdefault(None, len(self._kinds)), 1, False
        kind = value.dtype, value.device, shape[1:]
        return self._kinds.setdefault(kind, len(self._kinds)), shape[0], value.requires_grad

    def make(self, wholes: list[Any], gathers: list[dict[str, Any]]) -> list[Any]:
        """The arguments of a batch. Each of `wholes` is a capsule of integers, a list of values, or None."""
        made = [None if whole is None else self._whole(whole) for whole in wholes]
        for gather in gathers:
            for place, rows in zip(gather.pop("places"), self.gather(**gather), strict=True):
                made[place] = rows
        return made

    def _whole(self, recipe: Any) -> Any:
        if type(recipe) is not list:
            return self.integers(recipe)
        return self._values[recipe[0]] if len(recipe) == 1 else self.cat([self._values[at] for at in recipe])

    @abc.abstractmethod
    def running(self, volatile: bool) -> AbstractContextManager[None]:
        """Surrounds the calls of the module."""

    @abc.abstractmethod
    def integers(self, capsule: object) -> Any: ...

    @abc.abstractmethod
    def cat(self, tensors: list[Any]) -> Any: ...

    @abc.abstractmethod
    def gather(self, *args: Any, **fields: Any) -> Sequence[Any]:
        """The arguments that a `Gather` of the native module describes."""


def _check_library(value: object) -> None:
    if (library := framework_of(value)) in ("foldspar", "torch") and hasattr(value, "__dlpack__"):
        rule = "a fold with a `device` takes foldspar's tensors, and one without takes PyTorch's"
        raise TypeError(f"Fold: got a tensor of {library}; {rule}")


class FoldsparValues(Values):
    tensor_class, has_pools = Tensor, False

    def __init__(self, device: _types.device) -> None:
        super().__init__()
        self._device = device

    @contextmanager
    def running(self, volatile: bool) -> Iterator[None]:
        with autograd.set_grad_enabled(is_grad_enabled() and not volatile):
            yield

    def integers(self, capsule: object) -> Tensor:
        return borrow(capsule, False, True).to(self._device)

    def cat(self, tensors: list[Tensor]) -> Tensor:
        return aten.cat.default(tensors)

    def gather(self, values: list[int], parts: list[tuple[int, int, int]]) -> list[Tensor]:
        return [gather_rows([self._values[at] for at in values], parts)]
