"""Tells when nothing can point at the bytes that a PyTorch storage had before it was adopted.

A borrower, by DLPack or `numpy()`, keeps a raw pointer and a reference to a tensor. PyTorch keeps no list of
them, but it counts references. So the bytes are kept until each reference is known to be something else.
"""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

CAN_SWAP = hasattr(UntypedStorage, "_swap_data_ptr_")
# For each adopted storage, its earlier bytes. A NumPy array holds a tensor object that looks like a view, so
# if there may be one, the identities of the tensors that are known not to be that.
_earlier: WeakKeyDictionary[UntypedStorage, tuple[UntypedStorage, set[int] | None]] = WeakKeyDictionary()


def holders(storage: UntypedStorage) -> int:
    """How many tensors use `storage`."""
    return torch._C._storage_Use_Count(storage._cdata) - 1


def users(tensors: Iterable[Tensor]) -> dict[UntypedStorage, dict[int, Tensor]]:
    """For each storage, those among `tensors` and their bases that use it, by identity."""
    found: dict[UntypedStorage, dict[int, Tensor]] = {}
    for tensor in tensors:
        for user in tensor, tensor._base:
            if user is not None and torch._C._has_storage(user):
                found.setdefault(user.untyped_storage(), {})[id(user)] = user
    return found


def swap(storage: UntypedStorage, other: UntypedStorage, known: dict[int, Tensor]) -> bool:
    """Gives `storage`, which `known` use, the bytes of `other`. True if its earlier ones have to be kept."""
    # `numpy()` leaves a storage fixed.
    identities = None if storage.resizable() else set(known)
    if CAN_SWAP:
        storage._swap_data_ptr_(other)
    else:
        known = _repoint(storage, other, known)
        storage, other = other, storage
    if is_kept := not _is_unlent(storage, known):
        _earlier[storage] = other, identities
    return is_kept


def _repoint(storage: UntypedStorage, other: UntypedStorage, known: dict[int, Tensor]) -> dict[int, Tensor]:
    """Points each tensor that uses `storage` at `other`, in a PyTorch that cannot swap their bytes."""
    if holders(storage) > len(known):
        known = _all_users().get(storage, {}) | known
    if holders(storage) > len(known):
        cause = f"PyTorch {torch.__version__} cannot re-home a storage that a graph or a subclass uses"
        raise RuntimeError(f"adopt: {cause}; drop those, or use `move`")
    for x in known.values():
        moved = torch.empty(0, dtype=x.dtype, device=x.device)
        moved.set_(other, x.storage_offset(), x.shape, x.stride())
        torch._C._set_conj(moved, x.is_conj())
        torch._C._set_neg(moved, x.is_neg())
        x.data = moved
    return known


def _all_users() -> dict[UntypedStorage, dict[int, Tensor]]:
    classes = Tensor, torch.nn.Parameter
    found: list[Any] = [x for x in gc.get_referrers(*classes) if type(x) in classes]
    return users(found)


def sweep() -> None:
    """Searches for the tensors that use each storage, and frees the earlier bytes that have no borrower."""
    if not _earlier:
        return
    for storage, known in _all_users().items():
        _, identities = _earlier.get(storage, (None, set()))
        if (identities is None or known.keys() <= identities) and _is_unlent(storage, known):
            del _earlier[storage]


def _is_unlent(storage: UntypedStorage, known: dict[int, Tensor]) -> bool:
    """Whether only `known` use `storage`, and only their Python objects and their views refer to them."""
    views = Counter(id(tensor._base) for tensor in known.values())
    return holders(storage) == len(known) and all(
        x._use_count() == 1 + views[key] for key, x in known.items()
    )
