import math

import torch
import torch.nn.functional as F
from recorder import case, ints, rand
from torch import Tensor

REDUCTIONS = ["mean", "sum", "none"]


def chances(*shape: int) -> Tensor:
    return rand(*shape, low=0.05, high=0.95)


def signs(*shape: int) -> Tensor:
    return torch.arange(math.prod(shape)).view(shape) % 2 * 2 - 1


def smoothed(x: Tensor, target: Tensor, weight: Tensor, ignore_index: int = 1) -> list[Tensor]:
    """The weight comes as whole numbers, since PyTorch gives it no gradient."""
    options = {"ignore_index": ignore_index, "label_smoothing": 0.2}
    return [F.cross_entropy(x, target, weight.to(x.dtype), reduction=r, **options) for r in REDUCTIONS]  # type: ignore[arg-type]


def plain(x: Tensor, target: Tensor) -> list[Tensor]:
    return [F.cross_entropy(x, target, reduction=r) for r in REDUCTIONS]


weights = torch.tensor([2, 1, 3])
for scores, targets in [((3,), ()), ((5, 3), (5,)), ((2, 3, 4), (2, 4)), ((2, 3, 1, 2), (2, 1, 2))]:
    classes = (torch.arange(math.prod(targets)) * 2 % 3).view(targets)
    case(f"cross_entropy: {scores}", plain, rand(*scores), classes)
    case(f"cross_entropy: probabilities of {scores}", plain, rand(*scores), chances(*scores))
    case(f"smoothed: {scores}", smoothed, rand(*scores), classes, weights)
    case(
        f"smoothed probabilities: {scores}",
        lambda *x: smoothed(*x, -100),
        rand(*scores),
        chances(*scores),
        weights,
    )
case("cross_entropy: ignored", plain, rand(3, 2), torch.tensor([1, -100, 0]))
case("cross_entropy: all ignored", plain, rand(2, 2), torch.tensor([-100, -100]), smooth=False)
case("cross_entropy: empty", plain, rand(0, 2), ints(0, high=2), smooth=False)
case(
    "cross_entropy: a masked class",
    plain,
    torch.tensor([[-math.inf, 1, 2]] * 2),
    torch.tensor([1, -100]),
    smooth=False,
)
case("cross_entropy: bytes", plain, rand(3, 2), ints(3, high=2, dtype=torch.uint8))
case("cross_entropy: half", plain, rand(3, 2, dtype=torch.bfloat16), ints(3, high=2), grad=False)
case("nll_loss", lambda x, t, w: F.nll_loss(x, t, w.to(x.dtype)), rand(4, 3), ints(4, high=3), weights)

case("mse_loss", lambda x, y: [F.mse_loss(x, y, reduction=r) for r in REDUCTIONS], rand(2, 3), rand(2, 3))
case("l1_loss", F.l1_loss, rand(2, 3), rand(2, 3))
case(
    "smooth_l1_loss", lambda x, y: [F.smooth_l1_loss(x, y, beta=b) for b in [0, 1.5]], rand(2, 4), rand(2, 4)
)
case("huber_loss", lambda x, y: F.huber_loss(x, y, "none", 1.5), rand(2, 4), rand(2, 4))
case("kl_div", lambda x, y: F.kl_div(x, y, reduction="batchmean"), rand(2, 3), chances(2, 3))
case(
    "kl_div: zeros",
    lambda x, y: F.kl_div(x, y, reduction="batchmean"),
    rand(2),
    torch.tensor([0.0, 1]),
    grad=False,
)
case("kl_div of logarithms", lambda x, y: F.kl_div(x, y, reduction="none", log_target=True), rand(4), rand(4))
case("poisson_nll_loss", F.poisson_nll_loss, rand(4), rand(4, low=0, high=5))


def binary(x: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return F.binary_cross_entropy(x, target.to(x.dtype), weight.to(x.dtype), reduction="none")


def logits(x: Tensor, target: Tensor, weight: Tensor) -> list[Tensor]:
    weight = weight.to(x.dtype)
    weighted = F.binary_cross_entropy_with_logits(x, target, weight, reduction="none", pos_weight=weight + 1)
    return [F.binary_cross_entropy_with_logits(x, target), weighted]


case("binary_cross_entropy", binary, chances(2, 3), chances(2, 3), weights)
case(
    "binary_cross_entropy: certain",
    binary,
    torch.tensor([[0.0, 1, 1e-20]] * 2),
    torch.tensor([[0] * 3, [1] * 3]),
    weights,
    smooth=False,
)
case("with logits", logits, rand(2, 3), chances(2, 3), weights)
case(
    "with logits: zero and large",
    logits,
    torch.tensor([0.0, -200, 200]),
    torch.tensor([1, 1, 0.5]),
    weights,
    smooth=False,
)

case(
    "margin_ranking_loss",
    lambda a, b, y: F.margin_ranking_loss(a, b, y, 0.5, reduction="none"),
    rand(6),
    rand(6),
    signs(6),
)
case(
    "hinge_embedding_loss",
    lambda x, y: F.hinge_embedding_loss(x, y, 0.5, reduction="none"),
    rand(8),
    signs(8),
)
case("soft_margin_loss", lambda x, y: F.soft_margin_loss(x, y.to(x.dtype)), rand(2, 3), signs(2, 3))
case(
    "cosine_embedding_loss",
    lambda a, b, y: F.cosine_embedding_loss(a, b, y, -0.2, reduction="none"),
    rand(6, 3),
    rand(6, 3),
    signs(6),
)
case(
    "triplet_margin_loss",
    lambda *x: (F.triplet_margin_loss(*x), F.triplet_margin_loss(*x, 2, 1, swap=True)),
    rand(4, 3),
    rand(4, 3),
    rand(4, 3),
)
