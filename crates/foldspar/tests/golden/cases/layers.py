"""Each case has a layer's parameters first among its inputs, and the names of those."""

import warnings
from collections.abc import Callable
from typing import Any

import recorder
import torch
from recorder import case, rand
from torch import Tensor, nn

warnings.filterwarnings("ignore", "enable_nested_tensor")


class Call(nn.Module):
    def __init__(self, inner: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.inner, *inputs)


def layer(
    name: str, module: nn.Module, *inputs: Tensor, call: Callable[..., Any] = nn.Module.__call__
) -> None:
    params = {key: rand(*param.shape, low=-1, high=1) for key, param in module.named_parameters()}

    def run(*tensors: Tensor) -> Any:
        state = {f"inner.{key}": tensor for key, tensor in zip(params, tensors, strict=False)}
        return torch.func.functional_call(Call(module, call), state, tensors[len(params) :])

    # Running statistics and a padding row change the output, but carry no gradient.
    smooth = not list(module.buffers()) and not isinstance(module, nn.Embedding)
    case(name, run, *params.values(), *inputs, smooth=smooth)
    recorder.recorded[-1]["params"] = list(params)


def train_then_eval(module: nn.Module, x: Tensor) -> list[Tensor]:
    outputs = [module(x), module(x * 2 + 1)]
    return [*outputs, module.eval()(x), *module.buffers()]


def flat(module: nn.Module, x: Tensor, *state: Tensor) -> list[Tensor]:
    output, (hidden, cell) = module(x, state or None)
    return [output, hidden, cell]


def mask(*shape: int) -> Tensor:
    """Hides every third key, but never the first."""
    hidden = (torch.arange(torch.Size(shape).numel()) % 3 == 1).view(shape)
    return hidden & (torch.arange(shape[-1]) > 0)


layer("Linear", nn.Linear(3, 2), rand(2, 3))
layer("Linear without bias", nn.Linear(3, 2, bias=False), rand(2, 1, 3))
layer("Bilinear", nn.Bilinear(2, 3, 4), rand(2, 1, 2), rand(2, 1, 3))
indices = torch.tensor([[1, 3, 1], [0, 3, 2], [3, 3, 3]])
layer("Embedding", nn.Embedding(5, 2, padding_idx=-2), indices)
layer("EmbeddingBag mean", nn.EmbeddingBag(5, 2, padding_idx=3), indices)
layer("EmbeddingBag max", nn.EmbeddingBag(5, 2, mode="max"), indices.flatten(), torch.tensor([0, 3, 3, 7]))
bag = nn.EmbeddingBag(5, 2, mode="sum", include_last_offset=True)
layer("EmbeddingBag sum", bag, indices.flatten(), torch.tensor([0, 2, 2, 9]), rand(9))
steps = [
    nn.Linear(3, 4),
    nn.PReLU(2),
    nn.Flatten(),
    nn.Unflatten(1, (4, -1)),
    nn.Identity(),
    nn.GLU(),
    nn.LogSoftmax(1),
]
layer("Sequential", nn.Sequential(*steps), rand(2, 2, 3))
activations = [
    *(nn.ReLU(), nn.ReLU6(), nn.SELU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Sigmoid()),
    *(nn.LogSigmoid(), nn.Tanh(), nn.Hardsigmoid(), nn.Hardswish(), nn.Softsign(), nn.Tanhshrink()),
    *(nn.LeakyReLU(), nn.ELU(), nn.CELU(), nn.Hardtanh(), nn.Softplus(), nn.Hardshrink(), nn.Softshrink()),
    *(nn.Threshold(1, 2), nn.Softmax(0)),
]
layer(
    "activations",
    nn.ModuleList(activations),
    torch.tensor([-4, -0.7, 0.3, 7]),
    call=lambda all, x: [f(x) for f in all],
)

layer("LayerNorm", nn.LayerNorm([2, 3]), rand(2, 2, 3))
layer("LayerNorm without bias", nn.LayerNorm(3, eps=0.1, bias=False), rand(2, 3))
layer("RmsNorm", nn.RMSNorm(3), rand(2, 3))
layer("GroupNorm", nn.GroupNorm(2, 4), rand(2, 4, 3))
layer("BatchNorm1d", nn.BatchNorm1d(2), rand(4, 2), call=train_then_eval)
layer("BatchNorm2d cumulative", nn.BatchNorm2d(2, momentum=None), rand(2, 2, 2, 2), call=train_then_eval)
untracked = nn.BatchNorm3d(2, affine=False, track_running_stats=False)
layer("BatchNorm3d untracked", untracked, rand(2, 2, 1, 2, 1), call=train_then_eval)
tracked = nn.InstanceNorm1d(2, affine=True, track_running_stats=True)
layer("InstanceNorm1d tracked", tracked, rand(2, 2, 4), call=train_then_eval)
layer("InstanceNorm2d", nn.InstanceNorm2d(2), rand(2, 2, 3))

layer("RnnCell", nn.RNNCell(3, 2), rand(2, 3), rand(2, 2))
layer("RnnCell relu", nn.RNNCell(3, 4, bias=False, nonlinearity="relu"), rand(3))
layer("LstmCell", nn.LSTMCell(3, 2), rand(2, 3), rand(2, 2), rand(2, 2), call=lambda f, x, h, c: f(x, (h, c)))
layer("GruCell", nn.GRUCell(3, 2), rand(3), rand(2))
layer("Rnn", nn.RNN(2, 3, 2, nonlinearity="relu", batch_first=True), rand(2, 3, 2), rand(2, 2, 3))
layer("Lstm", nn.LSTM(3, 2, 2, bidirectional=True), rand(3, 2, 3), rand(4, 2, 2), rand(4, 2, 2), call=flat)
layer("Lstm projected", nn.LSTM(2, 3, 2, bias=False, proj_size=2, batch_first=True), rand(4, 2), call=flat)
layer("Gru", nn.GRU(3, 2, 2, bidirectional=True, batch_first=True, dropout=0.5).eval(), rand(2, 3, 3))
layer("Gru of one sequence", nn.GRU(3, 2), rand(3, 3), rand(1, 2))


def attend(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, hidden: Tensor, padding: Tensor
) -> list[Tensor]:
    masks = {"attn_mask": hidden, "key_padding_mask": padding}
    return [
        module(q, k, v, need_weights=False, **masks)[0],
        *module(q, k, v, average_attn_weights=False, **masks),
    ]


heads = nn.MultiheadAttention(4, 2)
layer("self-attention", heads, rand(3, 2, 4), call=lambda f, x: f(x, x, x)[0])
layer(
    "attention",
    heads,
    rand(2, 2, 4),
    rand(3, 2, 4),
    rand(3, 2, 4),
    mask(2, 3),
    mask(2, 3).flip(1),
    call=attend,
)
layer(
    "attention: one sequence", heads, rand(2, 4), rand(3, 4), rand(3, 4), rand(2, 2, 3), rand(3), call=attend
)
apart = nn.MultiheadAttention(4, 2, bias=False, kdim=3, vdim=2, batch_first=True)
layer(
    "attention of other widths",
    apart,
    rand(2, 2, 4),
    rand(2, 4, 3),
    rand(2, 4, 2),
    mask(4, 2, 4),
    mask(2, 4),
    call=attend,
)

future = torch.ones(3, 3, dtype=torch.bool).triu(1)
layer("TransformerEncoderLayer", nn.TransformerEncoderLayer(4, 2, 3, 0), rand(3, 2, 4))
first = nn.TransformerEncoderLayer(4, 1, 3, 0.5, "gelu", 0.1, batch_first=True, norm_first=True, bias=False)
layer(
    "TransformerEncoder",
    nn.TransformerEncoder(first, 2).eval(),
    rand(2, 3, 4),
    mask(2, 3),
    call=lambda f, x, pad: f(x, future, pad),
)
layer(
    "Transformer",
    nn.Transformer(4, 2, 1, 1, 3, 0, layer_norm_eps=0.1),
    *(rand(4, 2, 4), rand(3, 2, 4), mask(2, 4)),
    call=lambda f, x, y, pad: f(x, y, tgt_mask=future, src_key_padding_mask=pad, memory_key_padding_mask=pad),
)
