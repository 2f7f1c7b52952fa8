"""The tensors of one run of a fold, in either library."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

from .. import _types, autograd
from .._exchange import framework_of
from .._native import Tensor, borrow, gather_rows
from ..ops import aten


class Values(abc.ABC):
    """They are numbered as `_native.Run` numbers them."""

    tensor_class: ClassVar[Any]
    has_pools: ClassVar[bool]

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._kinds: dict[object, int] = {}

    def add(self, values: Sequence[Any]) -> list[tuple[int, int]]:
        """Keeps `values`, and gives the kind and the number of rows of each."""
        self._values += values
        return [self._describe(value) for value in values]

    def _describe(self, value: Any) -> tuple[int, int]:
        if not (is_tensor := isinstance(value, self.tensor_class)):
            _check_library(value)
        shape = value.shape if is_tensor else ()
        kind = (value.dtype, value.device, shape[1:]) if shape else None
        return self._kinds.setdefault(kind, len(self._kinds)), shape[0] if shape else 1

    def make(self, recipes: list[Any]) -> list[Any]:
        """The tensor for each recipe: a capsule of integers, a list of whole values, or a tuple for rows."""
        gathered = iter(self._gather([recipe for recipe in recipes if type(recipe) is tuple]))
        return [next(gathered) if type(recipe) is tuple else self._whole(recipe) for recipe in recipes]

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
    def _gather(self, recipes: list[Any]) -> Sequence[Any]: ...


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
        with autograd.set_grad_enabled(autograd.is_grad_enabled() and not volatile):
            yield

    def integers(self, capsule: object) -> Tensor:
        return borrow(capsule, False, True).to(self._device)

    def cat(self, tensors: list[Tensor]) -> Tensor:
        return aten.cat.default(tensors)

    def _gather(self, recipes: list[tuple[list[int], list[tuple[int, int, int]]]]) -> list[Tensor]:
        return [gather_rows([self._values[at] for at in numbers], parts) for numbers, parts in recipes]
