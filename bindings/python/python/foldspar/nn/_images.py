"""The functions of `nn.functional` that resample images, or cut them into patches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._native import Tensor
from ..ops import aten

Sizes = int | Sequence[int]

# The operator of each mode, by the number of dimensions that it resizes.
_RESIZING = {("nearest", n): f"upsample_nearest{n}d" for n in (1, 2, 3)}
_RESIZING |= {("nearest-exact", n): f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)}
_RESIZING |= {("area", n): f"adaptive_avg_pool{n}d" for n in (1, 2, 3)}
_SMOOTH = ("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)
_RESIZING |= {(mode, n): f"upsample_{mode}{n}d" for mode, n in _SMOOTH}


def _each(value: Any, dims: int) -> Any:
    return value if value is None or isinstance(value, Sequence) else [value] * dims


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    *,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after the first two, to `size` or by `scale_factor`."""
    dims = input.ndim - 2
    if (mode, dims) not in _RESIZING:
        raise NotImplementedError(f"interpolate: there is no mode {mode!r} for shape {list(input.shape)}")
    name, is_smooth = _RESIZING[mode, dims], (mode, dims) in _SMOOTH
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give one of `size` and `scale_factor`")
    if (align_corners is not None and not is_smooth) or (antialias and not mode.startswith("bi")):
        raise ValueError(f"interpolate: the mode {mode!r} takes no `align_corners` or `antialias`")
    sizes, factors = _each(size, dims), _each(scale_factor, dims)
    if mode == "area":
        return getattr(aten, name)(
            input, sizes or [int(n * f) for n, f in zip(input.shape[2:], factors, strict=True)]
        )
    operator = getattr(aten, f"_{name}_aa" if antialias else name).vec
    return operator(input, sizes, *[bool(align_corners)] * is_smooth, factors)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of `input` at the places in `grid`, which run from -1 to 1."""
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    if mode not in modes or padding_mode not in paddings:
        raise ValueError(f"grid_sample: got {mode!r} and {padding_mode!r}; it takes {modes} and {paddings}")
    return aten.grid_sampler(
        input, grid, modes.index(mode), paddings.index(padding_mode), bool(align_corners)
    )


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that the matrices `theta` make of an image of `size`."""
    return aten.affine_grid_generator(theta, size, bool(align_corners))


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """A column for each patch of an image."""
    return aten.im2col(input, kernel_size, dilation, padding, stride)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The sum of the patches that `unfold` takes, each in its place."""
    return aten.col2im(input, output_size, kernel_size, dilation, padding, stride)
