import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from recorder import case, ints, rand
from torch import Tensor

functions: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "elu": lambda x: F.elu(x, 0.7),
    "selu": F.selu,
    "celu": lambda x: F.celu(x, 0.7),
    "hardtanh": lambda x: F.hardtanh(x, -1, 3),
    "relu6": F.relu6,
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "softplus": F.softplus,
    "softplus_with": lambda x: F.softplus(x, 2, 5),
    "softsign": F.softsign,
    "mish": F.mish,
    "log_sigmoid": F.logsigmoid,
    "hardshrink": lambda x: F.hardshrink(x, 1),
    "softshrink": lambda x: F.softshrink(x, 1),
    "tanhshrink": F.tanhshrink,
    "threshold": lambda x: F.threshold(x, 1, -7),
}
for name, function in functions.items():
    case(name, function, rand(2, 4, low=-4, high=7))
    case(
        f"{name}: kinks and tails",
        function,
        torch.tensor([-100.0, -20, -3, -1, 0, 1, 3, 6, 20, 100]),
        smooth=False,
    )
    case(f"{name}: NaN", function, torch.tensor(math.nan), grad=False)
    # Rounded once, which PyTorch's own are unless it composes them of other functions.
    half = rand(3, dtype=torch.bfloat16)
    case(f"{name}: half", lambda x, function=function: function(x.float()).bfloat16(), half, grad=False)
for name in [
    "relu",
    "sigmoid",
    "leaky_relu",
    "elu",
    "hardtanh",
    "hardsigmoid",
    "softplus",
    "log_sigmoid",
    "softshrink",
]:
    case(f"{name}: infinities", functions[name], torch.tensor([-math.inf, math.inf]), grad=False)
for name in ["relu", "hardtanh", "relu6", "softsign", "threshold"]:
    case(f"{name}: integers", functions[name], ints(6, low=-9, high=9))
case("elu: empty", functions["elu"], rand(0, 2))

for shape, slopes in [((2, 3, 2), (3,)), ((2, 3), (1,)), ((3,), (1,)), ((), ())]:
    case(
        f"prelu: {shape}",
        F.prelu,
        rand(*shape) if shape else torch.tensor(-1.5),
        rand(*slopes) if slopes else torch.tensor(0.2),
    )
case("glu", lambda x: F.glu(x, -2), rand(4, 3))
case("glu: empty", lambda x: F.glu(x, -2), rand(2, 0))
for name, along in {"softmax": F.softmax, "log_softmax": F.log_softmax, "softmin": F.softmin}.items():
    case(name, lambda x, along=along: (along(x, 0), along(x, -1)), rand(3, 4))
    case(f"{name}: 0-dim", lambda x, along=along: (along(x, 0), along(x, -1)), torch.tensor(2.0))
    masked = torch.tensor([[-math.inf, -math.inf], [1000, -math.inf]])
    case(f"{name}: infinities", lambda x, along=along: (along(x, 0), along(x, -1)), masked, grad=False)

case("normalize", lambda x: (F.normalize(x), F.normalize(x, 1, 0, 1e-12)), rand(3, 4))
case(
    "normalize: zeros",
    lambda x: (F.normalize(x), F.normalize(x, 1, 0, 1e-12)),
    torch.zeros(2, 2),
    smooth=False,
)
case("cosine_similarity", lambda a, b: F.cosine_similarity(a, b, -1), rand(3, 4), rand(2, 1, 4))
case(
    "cosine_similarity: broadcast along it",
    lambda a, b: F.cosine_similarity(a, b, -1),
    rand(2, 3),
    rand(2, 1),
)
case(
    "cosine_similarity: zeros",
    lambda a, b: F.cosine_similarity(a, b, -1),
    torch.zeros(3),
    rand(3),
    grad=False,
)
case("pairwise_distance", lambda a, b: F.pairwise_distance(a, b, 3), rand(3, 4), rand(4))
