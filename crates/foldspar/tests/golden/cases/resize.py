from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from recorder import case, ints, rand


def resize(name: str, *shape: int, **options: Any) -> None:
    case(f"{name}: {shape}", partial(F.interpolate, **options), rand(*shape))


for shape in [(1, 2, 3, 2), (1, 1, 7, 9), (1, 1, 1, 4), (0, 1, 2, 2)]:
    for mode in ["nearest", "nearest-exact", "bilinear", "bicubic", "area"]:
        resize(mode, *shape, size=(5, 4), mode=mode)
    for mode in ["bilinear", "bicubic"]:
        resize(f"{mode} corners", *shape, size=(5, 4), mode=mode, align_corners=True)
        resize(f"{mode} antialias", *shape, size=(5, 4), mode=mode, antialias=True)
for shape in [(1, 2, 5), (1, 1, 11)]:
    resize("nearest by factor", *shape, scale_factor=1.7)
    resize("linear by factor", *shape, scale_factor=1.7, mode="linear")
    resize("linear by a small factor", *shape, scale_factor=1.1, mode="linear")
    resize("recomputed", *shape, scale_factor=0.7, mode="linear", recompute_scale_factor=True)
resize("trilinear", 1, 1, 2, 3, 2, scale_factor=(2.0, 0.5, 1.5), mode="trilinear")
for dtype in [torch.float64, torch.bfloat16]:
    case(
        f"nearest: {dtype}", partial(F.interpolate, size=(5, 4)), rand(1, 1, 5, 4, dtype=dtype), smooth=False
    )
case("nearest: bytes", partial(F.interpolate, size=(5, 4)), ints(1, 1, 2, 3, high=256, dtype=torch.uint8))

case("pixel_shuffle", lambda x: F.pixel_shuffle(x, 2), rand(2, 8, 1, 3))
case("pixel_unshuffle", lambda x: F.pixel_unshuffle(x, 2), rand(2, 2, 4))
for batch in [(), (2,)]:
    case(f"im2col: {batch}", lambda x: F.unfold(x, (2, 3), (2, 1), (1, 0), (1, 2)), rand(*batch, 2, 2, 5))
    case(f"col2im: {batch}", lambda x: F.fold(x, (2, 5), (2, 3), (2, 1), (1, 0), (1, 2)), rand(*batch, 12, 4))

for mode in ["bilinear", "nearest", "bicubic"]:
    for padding in ["zeros", "border", "reflection"]:
        for corners in [False, True]:
            sample = partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=corners)
            case(
                f"{mode} {padding} {corners}".lower(),
                sample,
                rand(2, 2, 3, 2),
                rand(2, 2, 3, 2, low=-1.7, high=1.7),
            )
case(
    "volume",
    partial(F.grid_sample, align_corners=False),
    rand(1, 2, 2, 3, 2),
    rand(1, 1, 2, 2, 3, low=-1, high=1),
)
