"""The common functions of `torch.nn.functional`. Each only arranges the arguments of an operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._native import Operator, Tensor
from ..ops import aten
from ._images import affine_grid as affine_grid
from ._images import fold as fold
from ._images import grid_sample as grid_sample
from ._images import interpolate as interpolate
from ._images import unfold as unfold

_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}


def _described(function: Callable[..., Tensor], operator: Operator) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = operator.__name__
    function.__doc__ = f"PyTorch's function for {operator!r}."
    return function


def _activation(name: str, *parameters: str) -> Callable[..., Tensor]:
    """The operator `name`, with `inplace` after its `parameters`."""
    pure, in_place = Operator(name), Operator(f"{name}_")

    def function(input: Tensor, *args: Any, inplace: bool = False, **kwargs: Any) -> Tensor:
        if len(args) == len(parameters) + 1:
            args, inplace = args[:-1], args[-1]
        return (in_place if inplace else pure)(input, *args, **kwargs)

    return _described(function, pure)


def _loss(name: str, tensors: int = 2) -> Callable[..., Tensor]:
    """The operator `name`, of that many `tensors`, with its reduction by name."""
    operator = Operator(name)

    def function(*args: Any, reduction: str = "mean", **kwargs: Any) -> Tensor:
        if reduction not in _REDUCTIONS:
            raise ValueError(f"{name}: got the reduction {reduction!r}; it must be 'none', 'mean' or 'sum'")
        if len(args) > tensors + 1:
            raise TypeError(f"{name}: got {len(args)} arguments; give those after {tensors + 1} by keyword")
        return operator(*args, reduction=_REDUCTIONS[reduction], **kwargs)

    return _described(function, operator)


def _pool(name: str) -> Callable[..., Tensor]:
    """The operator `name`, whose stride may be None."""
    operator = Operator(name)

    def function(input: Tensor, kernel_size: Any, stride: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        return operator(input, kernel_size, kernel_size if stride is None else stride, *args, **kwargs)

    return _described(function, operator)


def _max_pool(name: str) -> Callable[..., Any]:
    """The operator `name`, which tells where each maximum is only for `return_indices`."""
    is_adaptive = name.startswith("adaptive")
    indexed: Callable[..., Any] = Operator(name) if is_adaptive else _pool(f"{name}_with_indices")
    plain: Callable[..., Any] = (
        (lambda *args, **kwargs: indexed(*args, **kwargs)[0]) if is_adaptive else _pool(name)
    )

    def function(*args: Any, return_indices: bool = False, **kwargs: Any) -> Any:
        return (indexed if return_indices else plain)(*args, **kwargs)

    return _described(function, Operator(name))


celu = _activation("celu", "alpha")
elu = _activation("elu", "alpha")
hardsigmoid = _activation("hardsigmoid")
hardswish = _activation("hardswish")
hardtanh = _activation("hardtanh", "min_val", "max_val")
leaky_relu = _activation("leaky_relu", "negative_slope")
mish = _activation("mish")
relu = _activation("relu")
relu6 = _activation("relu6")
selu = _activation("selu")
silu = _activation("silu")
threshold = _activation("threshold", "threshold", "value")

binary_cross_entropy = _loss("binary_cross_entropy")
binary_cross_entropy_with_logits = _loss("binary_cross_entropy_with_logits")
cross_entropy = _loss("cross_entropy_loss")
huber_loss = _loss("huber_loss")
l1_loss = _loss("l1_loss")
mse_loss = _loss("mse_loss")
nll_loss = _loss("nll_loss_nd")
smooth_l1_loss = _loss("smooth_l1_loss")
soft_margin_loss = _loss("soft_margin_loss")
hinge_embedding_loss = _loss("hinge_embedding_loss")
cosine_embedding_loss = _loss("cosine_embedding_loss", 3)
margin_ranking_loss = _loss("margin_ranking_loss", 3)
triplet_margin_loss = _loss("triplet_margin_loss", 3)

avg_pool1d = _pool("avg_pool1d")
avg_pool2d = _pool("avg_pool2d")
avg_pool3d = _pool("avg_pool3d")
max_pool1d = _max_pool("max_pool1d")
max_pool2d = _max_pool("max_pool2d")
max_pool3d = _max_pool("max_pool3d")
adaptive_max_pool1d = _max_pool("adaptive_max_pool1d")
adaptive_max_pool2d = _max_pool("adaptive_max_pool2d")
adaptive_max_pool3d = _max_pool("adaptive_max_pool3d")

adaptive_avg_pool1d = Operator("adaptive_avg_pool1d")
adaptive_avg_pool2d = Operator("adaptive_avg_pool2d")
adaptive_avg_pool3d = Operator("adaptive_avg_pool3d")
bilinear = Operator("bilinear")
conv1d = Operator("conv1d")
conv2d = Operator("conv2d")
conv3d = Operator("conv3d")
conv_transpose1d = Operator("conv_transpose1d")
conv_transpose2d = Operator("conv_transpose2d")
conv_transpose3d = Operator("conv_transpose3d")
cosine_similarity = Operator("cosine_similarity")
gelu = Operator("gelu")
glu = Operator("glu")
group_norm = Operator("group_norm")
hardshrink = Operator("hardshrink")
layer_norm = Operator("layer_norm")
linear = Operator("linear")
log_softmax = Operator("log_softmax")
logsigmoid = Operator("log_sigmoid")
one_hot = Operator("one_hot")
pad = Operator("pad")
pairwise_distance = Operator("pairwise_distance")
pdist = Operator("pdist")
pixel_shuffle = Operator("pixel_shuffle")
pixel_unshuffle = Operator("pixel_unshuffle")
prelu = Operator("prelu")
rms_norm = Operator("rms_norm")
scaled_dot_product_attention = Operator("scaled_dot_product_attention")
sigmoid = Operator("sigmoid")
softmax = Operator("softmax")
softplus = Operator("softplus")
softshrink = Operator("softshrink")
tanh = Operator("tanh")

_kl_div = _loss("kl_div")


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """The divergence of the logarithms `input` from `target`. "batchmean" divides the sum by the rows."""
    if reduction != "batchmean":
        return _kl_div(input, target, reduction=reduction, log_target=log_target)
    total = _kl_div(input, target, reduction="sum", log_target=log_target)
    return total / len(input) if input.ndim else total


def softmin(input: Tensor, dim: int) -> Tensor:
    """The softmax of `-input`."""
    return (-input).softmax(dim)


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return input / (input.abs() + 1)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the rest to make up for it."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: got the probability {p}; it must be from 0 to 1")
    return (aten.dropout_ if inplace else aten.dropout).default(input, p, training)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels."""
    return (aten.feature_dropout_ if inplace else aten.feature_dropout).default(input, p, training)


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient."""
    padding = -1 if padding_idx is None else range(len(weight))[padding_idx]
    return aten.embedding.default(weight, input, padding)


def normalize(input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12) -> Tensor:
    """`input` divided by its `p`-norm along `dim`."""
    return input / input.norm(p, dim, keepdim=True).clamp_min(eps)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel by the running figures, or in `training` by the batch's, which update them."""
    return aten.batch_norm.default(
        input, weight, bias, running_mean, running_var, training, momentum, eps, False
    )


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each example."""
    running = running_mean, running_var
    return aten.instance_norm.default(input, weight, bias, *running, use_input_stats, momentum, eps, False)
