"""The functions whose arguments in PyTorch are not those of one operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeGuard

from . import _types
from ._native import Tensor
from .ops import aten

# fmt: off
__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "broadcast_tensors", "cartesian_prod",
    "einsum", "is_complex", "is_floating_point", "is_tensor", "meshgrid", "nonzero", "norm", "promote_types",
    "result_type", "tensordot", "unique", "unique_consecutive",
]
# fmt: on


def _listed(tensors: tuple[Any, ...]) -> Any:
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor)


def is_floating_point(input: Tensor) -> bool:
    return input.dtype.is_floating_point


def is_complex(input: Tensor) -> bool:
    return input.dtype.is_complex


def result_type(a: Tensor | complex, b: Tensor | complex) -> _types.dtype:
    # Promotion sees only a tensor's dtype, and whether it has dimensions.
    a, b = (aten.ones.default([1] * bool(x.ndim), dtype=x.dtype) if is_tensor(x) else x for x in (a, b))
    return aten.mul.Tensor(a, b).dtype


def promote_types(type1: _types.dtype, type2: _types.dtype) -> _types.dtype:
    return result_type(*(aten.ones.default([1], dtype=dtype) for dtype in (type1, type2)))


def _for_each(name: str) -> Callable[..., Any]:
    def function(*tensors: Tensor | Sequence[Tensor]) -> Any:
        results = tuple(map(getattr(aten, name), _listed(tensors)))
        return results[0] if len(tensors) == 1 and is_tensor(tensors[0]) else results

    return function


atleast_1d, atleast_2d, atleast_3d = map(_for_each, ("atleast_1d", "atleast_2d", "atleast_3d"))


def cartesian_prod(*tensors: Tensor) -> Tensor:
    return aten.cartesian_prod.default(tensors)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(aten.broadcast_tensors.default(tensors))


def broadcast_shapes(*shapes: int | Sequence[int]) -> _types.Size:
    point = aten.zeros.default([])
    return broadcast_tensors(point, *(point.expand(shape) for shape in shapes))[0].shape


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    return tuple(aten.meshgrid.indexing(_listed(tensors), indexing=indexing or "ij"))


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    return aten.einsum.default(equation, _listed(operands))


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: got dims={dims}; it must be 0 to {min(a.ndim, b.ndim)}")
        dims = list(range(-dims, 0)), list(range(dims))
    return aten.tensordot.default(a, b, *dims)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    return tuple(aten.nonzero_numpy.default(input)) if as_tuple else aten.nonzero.default(input)


def norm(
    input: Tensor,
    p: float | Literal["fro"] | None = "fro",
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: _types.dtype | None = None,
) -> Tensor:
    return aten.linalg_vector_norm.default(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


def _chosen(results: Sequence[Tensor], return_inverse: bool, return_counts: bool) -> Any:
    chosen = [
        result
        for result, wanted in zip(results, (True, return_inverse, return_counts), strict=True)
        if wanted
    ]
    return tuple(chosen) if len(chosen) > 1 else chosen[0]


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    flags = sorted, return_inverse, return_counts
    results = (
        aten._unique2.default(input, *flags) if dim is None else aten.unique_dim.default(input, dim, *flags)
    )
    return _chosen(results, return_inverse, return_counts)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    results = aten.unique_consecutive.default(input, return_inverse, return_counts, dim)
    return _chosen(results, return_inverse, return_counts)
