from collections.abc import Callable

import torch
import torch.nn.functional as F
from recorder import case, rand
from torch import Tensor


def running(function: Callable[..., Tensor], training: bool) -> Callable[..., list[Tensor]]:
    """The output, and running statistics that start as 0.5, 1 and so on, in thousandths."""

    def run(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        mean, var = (torch.arange(1, len(weight) + 1).to(weight.dtype) / 2 for _ in range(2))
        return [
            function(x, mean, var, weight, bias, training, 0.3, 1e-3),
            (torch.cat([mean, var]) * 1000).round().long(),
        ]

    return run


for dtype in [torch.float32, torch.float64]:
    for shape in [(5,), (2, 19), (2, 2, 3), (3, 1), (0, 3)]:
        x, w, b = (rand(*size, dtype=dtype) for size in [shape, shape[-1:], shape[-1:]])
        case(f"layer_norm: {shape} {dtype}", lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-2), x, w, b)
        case(f"rms_norm: {shape} {dtype}", lambda x, w: F.rms_norm(x, w.shape, w, 1e-2), x, w)
    for shape in [(3, 4), (2, 4, 3), (2, 2, 3, 2)]:
        x, w, b = (rand(*size, dtype=dtype) for size in [shape, shape[1:2], shape[1:2]])
        case(f"group_norm: {shape} {dtype}", lambda x, w, b: F.group_norm(x, 2, w, b, 1e-1), x, w, b)
        case(f"batch_norm: {shape} {dtype}", running(F.batch_norm, True), x, w, b)
        case(f"batch_norm in evaluation: {shape} {dtype}", running(F.batch_norm, False), x, w, b)
        if len(shape) > 2:
            case(f"instance_norm: {shape} {dtype}", running(F.instance_norm, True), x, w, b)
case(
    "layer_norm: two dimensions",
    lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-2),
    rand(2, 2, 3),
    rand(2, 3),
    rand(2, 3),
)
case("batch_norm: empty", running(F.batch_norm, True), rand(0, 2, 3), rand(2), rand(2), grad=False)
case("instance_norm in evaluation", running(F.instance_norm, False), rand(2, 3, 2), rand(3), rand(3))
case("plain layer_norm", lambda x: F.layer_norm(x, [4]), rand(2, 4))
case("plain rms_norm", lambda x: F.rms_norm(x, [4]), rand(2, 4))
for dtype in [torch.float16, torch.bfloat16]:
    case(f"plain layer_norm: {dtype}", lambda x: F.layer_norm(x, [4]), rand(2, 4, dtype=dtype), grad=False)
    case(f"plain rms_norm: {dtype}", lambda x: F.rms_norm(x, [4]), rand(2, 4, dtype=dtype) / 100, grad=False)
odd = torch.tensor([[1, 2, torch.nan, 3], [1, torch.inf, 2, 3], [7, 7, 7, 7], [1, 2, 3, 5]])
case("plain layer_norm: NaN, infinity and a constant", lambda x: F.layer_norm(x, [4]), odd, grad=False)
case("plain batch_norm", lambda x: F.batch_norm(x, None, None, training=True), rand(4, 3))
