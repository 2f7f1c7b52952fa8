"""Walks the lists, tuples and dicts of a call. PyTorch's general `pytree` would take a quarter of a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def leaves(nest: Any) -> list[Any]:
    if isinstance(nest, dict):
        nest = list(nest.values())
    return [leaf for item in nest for leaf in leaves(item)] if isinstance(nest, list | tuple) else [nest]


def mapped(kind: type, function: Callable[[Any], Any], nest: Any) -> Any:
    """`nest`, with `function` applied to each leaf of that `kind`."""
    if isinstance(nest, dict):
        return {key: mapped(kind, function, item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [mapped(kind, function, item) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return function(nest) if isinstance(nest, kind) else nest
