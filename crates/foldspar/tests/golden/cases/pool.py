import torch
import torch.nn.functional as F
from recorder import case, ints, rand

for shape in [(2, 2, 4, 5), (5, 2, 4), (0, 2, 2, 2)]:
    case(f"max_pool2d: {shape}", lambda x: F.max_pool2d(x, 2), rand(*shape))
    case(f"avg_pool2d: {shape}", lambda x: F.avg_pool2d(x, 2), rand(*shape))
for dtype in [torch.float64, torch.float16, torch.bfloat16]:
    case(f"max_pool2d: {dtype}", lambda x: F.max_pool2d(x, 2), rand(1, 2, 4, dtype=dtype), smooth=False)
    case(f"avg_pool2d: {dtype}", lambda x: F.avg_pool2d(x, 2), rand(1, 2, 4, dtype=dtype), smooth=False)
case("max_pool2d: integers", lambda x: F.max_pool2d(x, 2), ints(1, 2, 4, low=-9, high=0))

for channels in [1, 4]:
    special = torch.tensor([1, torch.nan, 3, torch.nan, -torch.inf, -torch.inf, -torch.inf, 2, 2, 2])
    case(
        f"max_pool1d: {channels}",
        lambda x: F.max_pool1d(x, 3, 2, 1, return_indices=True),
        rand(2, channels, 6),
    )
    case(
        f"max_pool1d: NaN and ties in {channels}",
        lambda x: F.max_pool1d(x, 3, 2, 1, return_indices=True),
        torch.cat([special, special.roll(-1)]).repeat(channels, 1),
        smooth=False,
    )
    case(
        f"dilated: {channels}",
        lambda x: F.max_pool2d(x, (3, 2), 2, 1, (2, 1), True, True),
        rand(1, channels, 6, 5),
    )
    case(
        f"max_pool3d: {channels}",
        lambda x: F.max_pool3d(x, 2, 1, return_indices=True),
        rand(1, channels, 3, 2, 3),
    )
    case(
        f"adaptive_max_pool2d: {channels}",
        lambda x: F.adaptive_max_pool2d(x, (2, 4), True),
        rand(channels, 5, 3),
    )
case("adaptive_max_pool1d", lambda x: F.adaptive_max_pool1d(x, 3), rand(1, 2, 7))
case("adaptive_max_pool3d", lambda x: F.adaptive_max_pool3d(x, 2), rand(1, 1, 3, 2, 5))

case("overhang", lambda x: F.avg_pool1d(x, 3, 2, 1, ceil_mode=True), torch.tensor([[1.0, 2, 3, 4]]))
case("padding left out", lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), rand(1, 2, 4, 5))
case("divisor", lambda x: F.avg_pool3d(x, 2, (1, 2, 1), (0, 1, 1), divisor_override=-3), rand(1, 1, 3, 3, 2))
case("adaptive_avg_pool1d", lambda x: F.adaptive_avg_pool1d(x, 5), rand(2, 3))
case("adaptive_avg_pool2d", lambda x: F.adaptive_avg_pool2d(x, (3, 2)), rand(2, 2, 5, 5))
case("adaptive_avg_pool3d", lambda x: F.adaptive_avg_pool3d(x, 1), rand(2, 2, 3, 2))

case("max_unpool1d", lambda x: F.max_unpool1d(*F.max_pool1d(x, 2, return_indices=True), (2,)), rand(2, 6))
case(
    "max_unpool2d",
    lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), (2, 2), output_size=[5, 3]),
    rand(1, 2, 5, 3),
)
case(
    "max_unpool3d",
    lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), (2, 2, 2)),
    rand(1, 2, 2, 4),
)
