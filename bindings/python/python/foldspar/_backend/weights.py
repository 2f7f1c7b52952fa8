"""Borrows PyTorch's parameters, and keeps each loan for as long as the values stay the same.

Packed copies hang on a loan, so a change must end it. The version counter misses writes through `.data`, and
reading all the values takes a good part of a call. So a storage is marked as copy-on-write, with no other
owner: PyTorch takes that mark off, without a copy, before it writes there or gives out the address. Values
are read only while the mark is off, or cannot be trusted.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .._borrowers import holders
from .._native import Weight, are_unchanged

_is_marked = torch._C._is_cow_tensor
# `data_ptr` takes the mark off.
_address = getattr(Tensor, "const_data_ptr", Tensor.data_ptr)


def is_aligned(value: Any) -> bool:
    """False for a parameter that foldspar has to copy."""
    is_dense = type(value) is torch.nn.Parameter and value.layout == torch.strided
    return not is_dense or _address(value) % value.element_size() == 0


def _place(parameter: Tensor) -> tuple[object, ...]:
    return _address(parameter), parameter.dtype, parameter.shape, parameter.stride()


def _memory(parameter: Tensor) -> Tensor:
    """The bytes from the first element of `parameter` to its last."""
    last = sum((size - 1) * stride for size, stride in zip(parameter.shape, parameter.stride(), strict=True))
    count = last + 1 if parameter.numel() else 0
    return parameter.detach().as_strided([count], [1]).view(torch.uint8)


class _Loan:
    def __init__(self, parameter: Tensor) -> None:
        key, loans, recent = id(parameter), _loans, _recent

        def end(_: object) -> None:
            loans.pop(key, None)
            recent.clear()

        self._reference = weakref.ref(parameter, end)
        before = holders(parameter.untyped_storage())
        self.weight = Weight(to_dlpack(parameter.detach()), to_dlpack(_memory(parameter)))
        self._own_holders = holders(parameter.untyped_storage()) - before
        self.place = _place(parameter)
        self.is_watched, self.can_be_watched = False, True

    def watch(self, parameter: Tensor) -> None:
        """Marks the storage, unless something else may hold its address, and so write unseen."""
        # DLPack does not lend a tensor that requires a gradient, whose graph also counts as a use.
        is_unlent = parameter.requires_grad or parameter._use_count() == 1
        is_alone = holders(parameter.untyped_storage()) == 1 + self._own_holders
        self.is_watched = self.can_be_watched and is_unlent and is_alone
        if self.is_watched:
            _recent.clear()
            try:
                torch._lazy_clone(parameter.detach())
            except RuntimeError:
                # The memory is not from PyTorch's allocator.
                self.is_watched = self.can_be_watched = False


class _Call(NamedTuple):
    """What a call found, if each weight was watched or never can be."""

    addresses: list[int]
    marks: list[bool]
    weights: list[Weight]
    unwatched: list[Weight]


# By the parameter's identity.
_loans: dict[int, _Loan] = {}
# The last call of each user. Any new mark or loan clears it.
_recent: dict[object, _Call] = {}
# PyTorch lets go of the GIL while it marks a storage, and takes no lock.
_marking = threading.Lock()


def _loan(parameter: Tensor) -> _Loan:
    loan = _loans.get(id(parameter))
    if loan is not None and loan.place != _place(parameter):
        loan = None
    if loan is not None and loan.is_watched and _is_marked(parameter):
        return loan
    if loan is None or not are_unchanged([loan.weight]):
        _recent.clear()
        loan = _loans[id(parameter)] = _Loan(parameter)
    loan.watch(parameter)
    return loan


def borrowed(user: object, parameters: Sequence[Tensor]) -> list[Weight]:
    """The present values of `parameters`, whose shapes and strides are the same in each call by `user`."""
    addresses, last = [*map(_address, parameters)], _recent.get(user)
    if last and (last.addresses, last.marks) == (addresses, [*map(_is_marked, parameters)]):
        if are_unchanged(last.unwatched):
            return last.weights
    with _marking:
        loans = [*map(_loan, parameters)]
        weights = [loan.weight for loan in loans]
        if all(loan.is_watched == loan.can_be_watched for loan in loans):
            unwatched = [loan.weight for loan in loans if not loan.is_watched]
            _recent[user] = _Call(addresses, [loan.is_watched for loan in loans], weights, unwatched)
    return weights
