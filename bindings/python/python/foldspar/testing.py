"""Assertions for tests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _types
from ._creation import as_tensor

__all__ = ["assert_close"]

# PyTorch's relative tolerances. The absolute one is 1e-5, but 1e-7 for doubles.
_RELATIVE = {_types.float16: 1e-3, _types.bfloat16: 1.6e-2, _types.float32: 1.3e-6, _types.float64: 1e-7}
_RELATIVE |= {_types.complex64: 1.3e-6, _types.complex128: 1e-7}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    msg: str | None = None,
) -> None:
    """Raises `AssertionError` unless two tensors or numbers, or sequences or dicts of them, are close."""
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both `rtol` and `atol`, or neither")
    for a, b in _pairs(actual, expected):
        wide = _types.float64 if isinstance(a, float) or isinstance(b, float) else None
        a, b = as_tensor(a, wide), as_tensor(b, wide)
        if a.shape != b.shape or (check_dtype and a.dtype is not b.dtype):
            raise AssertionError(msg or f"got {a.dtype} {list(a.shape)}, not {b.dtype} {list(b.shape)}")
        usual = max(_RELATIVE.get(x.dtype, 0) for x in (a, b))
        bounds = (usual, 1e-5 if usual > 1e-7 else usual) if rtol is None or atol is None else (rtol, atol)
        a, b = a.type_as(a * b).detach(), b.type_as(a * b).detach()
        if far := int(a.isclose(b, *bounds, equal_nan).logical_not().sum()):
            raise AssertionError(msg or f"{far} of {a.numel()} elements are not close: got\n{a}\nfor\n{b}")


def _pairs(actual: Any, expected: Any) -> list[tuple[Any, Any]]:
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        actual, expected = dict(enumerate(actual)), dict(enumerate(expected))
    if not (isinstance(actual, Mapping) and isinstance(expected, Mapping)):
        return [(actual, expected)]
    if actual.keys() != expected.keys():
        raise AssertionError(f"got the items {list(actual)}, not {list(expected)}")
    return [pair for key in actual for pair in _pairs(actual[key], expected[key])]
