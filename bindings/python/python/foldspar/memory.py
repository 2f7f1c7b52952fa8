"""How much memory foldspar holds, where it comes from, and how much there may be."""

import sys
from typing import Literal, TypedDict

from . import _native
from ._types import Place

__all__ = ["Stats", "empty_cache", "reset_peak_stats", "set_allocator", "set_limit", "stats"]


class Stats(TypedDict):
    """Sizes are in bytes. Memory that is borrowed, from another library or a mapped file, is not counted."""

    allocated: int
    """What live tensors asked for, adopted and lent ones included."""
    max_allocated: int
    reserved: int
    """What has been taken from the system: the allocated bytes and the cache."""
    max_reserved: int
    limit: int | None
    allocations: int
    """How many allocations the process has made."""


def stats(device: Place = "cpu") -> Stats:
    """The figures of `device`, for the whole process."""
    return _native.memory_stats(device)


def reset_peak_stats(device: Place = "cpu") -> None:
    """Lowers both peaks to the present figures."""
    _native.reset_peak_stats(device)


def empty_cache(device: Place = "cpu") -> None:
    """Gives unused memory back to the system, with any that `adopt` kept for a borrower which has gone."""
    _native.empty_cache(device)
    if borrowers := sys.modules.get("foldspar._borrowers"):
        borrowers.sweep()


def set_limit(limit: int | None, device: Place = "cpu") -> None:
    """Bounds the reserved bytes, or lifts the bound. An allocation past it raises `OutOfMemoryError`."""
    if limit is not None and limit < 0:
        raise ValueError(f"set_limit: got {limit}; it must be 0 or more, or None")
    _native.set_limit(limit, device)


def set_allocator(allocator: Literal["caching", "plain"], device: Place = "cpu") -> None:
    """Chooses whether freed memory is kept for later tensors, as by default, or given straight back."""
    if allocator not in ("caching", "plain"):
        raise ValueError(f"set_allocator: got {allocator!r}; it must be 'caching' or 'plain'")
    _native.set_allocator(allocator == "caching", device)
