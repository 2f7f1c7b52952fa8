import torch
import torch.nn.functional as F
from recorder import case, ints, rand
from torch import Tensor, nn
from torch.func import functional_call

for name, x, w in [
    ("plain", (2, 2, 4, 3), (3, 2, 2, 3)),
    ("unbatched", (2, 3, 3), (2, 2, 2, 2)),
    ("pointwise", (1, 5, 2, 2), (9, 5, 1, 1)),
    ("empty batch", (0, 2, 3, 3), (3, 2, 2, 2)),
]:
    case(f"conv2d: {name}", F.conv2d, rand(*x), rand(*w), rand(w[0]))
    case(f"conv_transpose2d: {name}", F.conv_transpose2d, rand(*x), rand(w[1], w[0], *w[2:]), rand(w[0]))
for dtype in [torch.float64, torch.complex64]:
    case(
        f"conv2d: {dtype}",
        F.conv2d,
        *(rand(*shape, dtype=dtype) for shape in [(1, 2, 3, 3), (2, 2, 2, 2), (2,)]),
    )
for dtype in [torch.float16, torch.bfloat16, torch.int64]:
    whole = (ints(*shape, low=-4, high=5, dtype=dtype) for shape in [(1, 2, 3, 3), (2, 2, 2, 2), (2,)])
    case(f"conv2d: {dtype}", F.conv2d, *whole, smooth=False)
poisoned = rand(1, 1, 3, 4)
poisoned[0, 0, 0, 0], poisoned[0, 0, 2, 3] = torch.nan, torch.inf
case("conv2d: not finite", F.conv2d, poisoned, rand(2, 1, 2, 2), rand(2), grad=False)

case("conv1d", lambda x, w: F.conv1d(x, w, None, 2, 3, 2), rand(2, 2, 7), rand(3, 2, 3))
case(
    "conv3d",
    lambda x, w: F.conv3d(x, w, None, (1, 2, 1), (1, 0, 1)),
    rand(1, 2, 2, 4, 2),
    rand(2, 2, 2, 2, 3),
)
case("strided", lambda x, w: F.conv2d(x, w, None, (2, 3), (1, 2), (2, 1)), rand(1, 2, 6, 5), rand(2, 2, 3, 2))
for name, channels, w in [("two", 4, (6, 2)), ("depthwise", 2, (2, 1)), ("multiplier", 2, (4, 1))]:
    case(
        f"groups: {name}",
        lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2),
        rand(2, channels, 4, 3),
        rand(*w, 3, 2),
    )
for kernel in [(3, 3), (2, 4)]:
    case(
        f"same: {kernel}",
        lambda x, w: F.conv2d(x, w, None, 1, "same", (3, 1)),
        rand(1, 1, 4, 3),
        rand(2, 1, *kernel),
    )
case(
    "conv_transpose1d", lambda x, w: F.conv_transpose1d(x, w, None, 3, 1, 2, 2), rand(2, 4, 3), rand(4, 3, 2)
)
case(
    "dilated transpose",
    lambda x, w: F.conv_transpose1d(x, w, None, 1, 2, 2, 1, 3),
    rand(1, 2, 3),
    rand(2, 2, 2),
)
case(
    "conv_transpose3d",
    lambda x, w: F.conv_transpose3d(x, w, None, 2, 1),
    rand(1, 2, 2, 2, 2),
    rand(2, 1, 3, 2, 4),
)


def layer(name: str, module: nn.Module, *shape: int) -> None:
    def forward(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        output: Tensor = functional_call(module, {"weight": weight, "bias": bias}, (x,))
        return output

    case(
        name,
        forward,
        rand(*shape),
        *(rand(*parameter.shape) for parameter in module.parameters()),
        grad=False,
    )


layer("Conv1d", nn.Conv1d(2, 3, 4, padding="same", padding_mode="circular"), 2, 2, 5)
layer("Conv2d", nn.Conv2d(2, 4, (3, 2), stride=2, padding=(2, 1), groups=2, padding_mode="reflect"), 2, 4, 3)
layer("Conv3d", nn.Conv3d(1, 2, 2, padding=1, dilation=2, padding_mode="replicate"), 1, 1, 2, 2, 2)
layer("ConvTranspose1d", nn.ConvTranspose1d(2, 3, 2), 1, 2, 3)
layer("ConvTranspose2d", nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, groups=2), 1, 2, 2, 2)
layer("ConvTranspose3d", nn.ConvTranspose3d(1, 2, 2, dilation=2), 1, 1, 1, 2, 2)
