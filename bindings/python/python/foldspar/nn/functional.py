"""The common functions of `torch.nn.functional`. Each only arranges the arguments of an operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._native import Operator, Tensor

_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}


def _activation(name: str, *parameters: str) -> Callable[..., Tensor]:
    """The operator `name`, with `inplace` after its `parameters`."""
    pure, in_place = Operator(name), Operator(f"{name}_")

    def function(input: Tensor, *args: Any, inplace: bool = False, **kwargs: Any) -> Tensor:
        if len(args) == len(parameters) + 1:
            args, inplace = args[:-1], args[-1]
        return (in_place if inplace else pure)(input, *args, **kwargs)

    function.__name__ = function.__qualname__ = name
    return function


def _loss(name: str) -> Callable[..., Tensor]:
    """The operator `name`, with its reduction by name."""
    operator = Operator(name)

    def function(input: Tensor, target: Tensor, *args: Any, reduction: str = "mean", **kwargs: Any) -> Tensor:
        if reduction not in _REDUCTIONS:
            raise ValueError(f"{name}: got the reduction {reduction!r}; it must be 'none', 'mean' or 'sum'")
        if len(args) > 1:
            raise TypeError(f"{name}: got {len(args) + 2} arguments; give those after the weight by keyword")
        return operator(input, target, *args, reduction=_REDUCTIONS[reduction], **kwargs)

    function.__name__ = function.__qualname__ = name
    return function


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

binary_cross_entropy = _loss("binary_cross_entropy")
binary_cross_entropy_with_logits = _loss("binary_cross_entropy_with_logits")
cross_entropy = _loss("cross_entropy_loss")
huber_loss = _loss("huber_loss")
l1_loss = _loss("l1_loss")
mse_loss = _loss("mse_loss")
nll_loss = _loss("nll_loss_nd")
smooth_l1_loss = _loss("smooth_l1_loss")

adaptive_avg_pool2d = Operator("adaptive_avg_pool2d")
avg_pool1d = Operator("avg_pool1d")
avg_pool2d = Operator("avg_pool2d")
conv1d = Operator("conv1d")
conv2d = Operator("conv2d")
conv3d = Operator("conv3d")
conv_transpose2d = Operator("conv_transpose2d")
cosine_similarity = Operator("cosine_similarity")
gelu = Operator("gelu")
glu = Operator("glu")
group_norm = Operator("group_norm")
layer_norm = Operator("layer_norm")
linear = Operator("linear")
log_softmax = Operator("log_softmax")
logsigmoid = Operator("log_sigmoid")
max_pool1d = Operator("max_pool1d")
max_pool2d = Operator("max_pool2d")
one_hot = Operator("one_hot")
pad = Operator("pad")
rms_norm = Operator("rms_norm")
scaled_dot_product_attention = Operator("scaled_dot_product_attention")
sigmoid = Operator("sigmoid")
softmax = Operator("softmax")
softplus = Operator("softplus")
tanh = Operator("tanh")

_dropout, _dropout_, _embedding = Operator("dropout"), Operator("dropout_"), Operator("embedding")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return (_dropout_ if inplace else _dropout)(input, p, training)


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    if padding_idx is None:
        return _embedding(weight, input)
    return _embedding(weight, input, range(len(weight))[padding_idx])


def normalize(input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12) -> Tensor:
    return input / input.norm(p, dim, keepdim=True).clamp_min(eps)
