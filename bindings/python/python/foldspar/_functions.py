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
    "block_diag", "einsum", "is_complex", "is_floating_point", "is_tensor", "meshgrid", "nonzero", "norm",
    "promote_types", "result_type", "stft", "tensordot", "unique", "unique_consecutive", "unravel_index",
]
# fmt: on


def _listed(tensors: tuple[Any, ...]) -> Any:
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors


def is_tensor(value: object) -> TypeGuard[Tensor]:
    """Whether `value` is a tensor of foldspar."""
    return isinstance(value, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating-point one."""
    return input.dtype.is_floating_point


def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return input.dtype.is_complex


def result_type(a: Tensor | complex, b: Tensor | complex) -> _types.dtype:
    """The dtype of arithmetic on `a` and `b`."""
    # Promotion sees only a tensor's dtype, and whether it has dimensions.
    a, b = (aten.ones.default([1] * bool(x.ndim), dtype=x.dtype) if is_tensor(x) else x for x in (a, b))
    return aten.mul.Tensor(a, b).dtype


def promote_types(type1: _types.dtype, type2: _types.dtype) -> _types.dtype:
    """The least dtype that holds both."""
    return result_type(*(aten.ones.default([1], dtype=dtype) for dtype in (type1, type2)))


def _for_each(name: str) -> Callable[..., Any]:
    def function(*tensors: Tensor | Sequence[Tensor]) -> Any:
        results = tuple(map(getattr(aten, name), _listed(tensors)))
        return results[0] if len(tensors) == 1 and is_tensor(tensors[0]) else results

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"A view of each tensor with {name[-2]} or more dimensions."
    return function


atleast_1d, atleast_2d, atleast_3d = map(_for_each, ("atleast_1d", "atleast_2d", "atleast_3d"))


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each choice of one element from each vector."""
    return aten.cartesian_prod.default(tensors)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with `tensors` along its diagonal."""
    return aten.block_diag.default(tensors)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates in `shape` of these row-major positions."""
    sizes = _types.Size([shape] if isinstance(shape, int) else shape)
    return tuple(indices // sizes[at + 1 :].numel() % size for at, size in enumerate(sizes))


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The Fourier transforms of overlapping windows of a signal."""
    if center:
        input = aten.pad.default(input.unsqueeze(0), [n_fft // 2] * 2, pad_mode).squeeze(0)
    return aten.stft.default(
        input, n_fft, hop_length, win_length, window, normalized, onesided, return_complex
    )


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of `tensors` in their common shape."""
    return tuple(aten.broadcast_tensors.default(tensors))


def broadcast_shapes(*shapes: int | Sequence[int]) -> _types.Size:
    """The shape that all of `shapes` broadcast to."""
    point = aten.zeros.default([])
    return broadcast_tensors(point, *(point.expand(shape) for shape in shapes))[0].shape


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """For each vector, a grid that repeats it along the dimensions of the others."""
    return tuple(aten.meshgrid.indexing(_listed(tensors), indexing=indexing or "ij"))


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """The sum of products that `equation` describes."""
    return aten.einsum.default(equation, _listed(operands))


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """The product over the last `dims` dimensions of `a` and the first of `b`, or over two lists of them."""
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: got dims={dims}; it must be 0 to {min(a.ndim, b.ndim)}")
        dims = list(range(-dims, 0)), list(range(dims))
    return aten.tensordot.default(a, b, *dims)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or a vector for each dimension."""
    return tuple(aten.nonzero_numpy.default(input)) if as_tuple else aten.nonzero.default(input)


def norm(
    input: Tensor,
    p: float | Literal["fro", "nuc"] | None = "fro",
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: _types.dtype | None = None,
) -> Tensor:
    """The `p`-norm of all elements, or along `dim`."""
    if p == "nuc":
        return aten.linalg_norm.ord_str(input, p, dim, keepdim, dtype=dtype)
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
    """The distinct values in order, and if asked, which one each element is and how many each has."""
    flags = sorted, return_inverse, return_counts
    results = (
        aten._unique2.default(input, *flags) if dim is None else aten.unique_dim.default(input, dim, *flags)
    )
    return _chosen(results, return_inverse, return_counts)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, where only neighbours count as repeats."""
    results = aten.unique_consecutive.default(input, return_inverse, return_counts, dim)
    return _chosen(results, return_inverse, return_counts)
