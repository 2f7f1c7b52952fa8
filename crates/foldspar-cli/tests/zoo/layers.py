"""Layers of `torch.nn`, signal processing, control flow, and the idioms of hand-written models."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from cases import Call, add, positional, signal
from torch import Tensor, nn
from torch._higher_order_ops import associative_scan, map, scan

USUAL = "core dynamic"
SEQUENCE = signal(6, 16)


def case(
    build: Callable[[], nn.Module] = nn.Identity, inputs: Any = SEQUENCE, forms: str = USUAL
) -> Callable[[Callable[[Any, Tensor], Any]], None]:
    return lambda function: add(function.__name__, lambda: Call(build(), function), inputs, forms)


BOTH_WAYS = {"num_layers": 2, "batch_first": True, "bidirectional": True}
add("lstm", lambda: positional(nn.LSTM(16, 8, **BOTH_WAYS)), SEQUENCE, f"{USUAL} bfloat16")
add("lstm_projected", lambda: positional(nn.LSTM(16, 8, proj_size=4, batch_first=True)), SEQUENCE, "core")
add("gru", lambda: positional(nn.GRU(16, 8, **BOTH_WAYS)), SEQUENCE, USUAL)


@case(lambda: nn.Transformer(16, 2, 1, 1, 24, batch_first=True), forms=f"{USUAL} strict float16 autocast")
def transformer(model: nn.Module, x: Tensor) -> Any:
    causal = nn.Transformer.generate_square_subsequent_mask(6, dtype=x.dtype)
    padding = (torch.arange(6) > 3).expand(x.shape[0], 6)
    return model(x, x.flip(1), tgt_mask=causal, tgt_is_causal=True, memory_key_padding_mask=padding)


@case(lambda: nn.MultiheadAttention(16, 4, add_bias_kv=True, add_zero_attn=True, batch_first=True))
def attention_weights(model: nn.Module, x: Tensor) -> Any:
    return model(x, x * 2, x.cos())


def encoder() -> nn.Module:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2)


@case(encoder, forms=f"{USUAL} strict")
def self_attention(model: nn.Module, x: Tensor) -> Any:
    return model(x), model.layers[0].self_attn(x, x, x)


@case(inputs=signal(800, growth=130))
def spectrogram(_: nn.Module, x: Tensor) -> Any:
    spectrum = torch.stft(x, 100, 40, window=torch.hann_window(100), return_complex=True)
    decibels = spectrum.abs().square().clamp(min=1e-2).log10()
    return torch.maximum(decibels, decibels.max() - 2), torch.view_as_real(spectrum)


@case(inputs=signal(256), forms="core")
def vocoder(_: nn.Module, x: Tensor) -> Any:
    window = torch.hamming_window(32)
    spectrum = torch.stft(x, 32, 8, window=window, return_complex=True)
    return torch.istft(torch.polar(spectrum.abs().sqrt(), spectrum.angle().cos()), 32, 8, window=window)


@case()
def fourier_mixing(_: nn.Module, x: Tensor) -> Any:
    modes = torch.fft.rfft2(x, norm="ortho")
    kept = torch.zeros_like(modes)
    kept[:, :3, :4] = modes[:, :3, :4] * 1j
    return torch.fft.irfft2(kept, s=x.shape[1:]), torch.fft.fftshift(torch.fft.fftn(x, dim=(1, 2)).real)


def decoder() -> nn.Module:
    upward = nn.utils.parametrizations.weight_norm(nn.ConvTranspose2d(4, 8, 4, 2, 1))
    same = nn.utils.parametrizations.spectral_norm(nn.Conv2d(2, 4, 3, padding=1, padding_mode="circular"))
    norms = [nn.GroupNorm(2, 8), nn.InstanceNorm2d(8, affine=True), nn.LocalResponseNorm(3)]
    ends = [nn.Upsample(scale_factor=1.5, mode="bicubic"), nn.LPPool2d(2, 2), nn.AlphaDropout()]
    return positional(nn.Sequential(upward, *norms, nn.PReLU(8), nn.PixelShuffle(2), same, *ends))


add("decoder", decoder, signal(4, 6, 6, growth=2), USUAL)


@case(inputs=signal(3, 8, 8))
def warping(_: nn.Module, x: Tensor) -> Any:
    grid = F.affine_grid(x[:, 0, :2, :3], x.shape, align_corners=False)
    pooled, places = F.max_pool2d(F.grid_sample(x, grid, align_corners=False), 2, return_indices=True)
    return F.max_unpool2d(pooled, places, 2), F.fold(F.unfold(x, 3), 8, 3)


@case()
def masks(_: nn.Module, x: Tensor) -> Any:
    y, rows = x.clone(), x[..., 0] > 0
    y[y < -1] = 0
    y[rows] = x[rows] * 2
    y[x > 1] += 1
    return y, x[rows].sum(0), x.masked_scatter(x > 0, y), torch.where(rows)[1]


@case(lambda: nn.ModuleList(nn.Linear(16, 16) for _ in range(3)))
def routed_experts(experts: nn.ModuleList, x: Tensor) -> Any:
    x = x.flatten(0, 1)
    shares, chosen = x[:, :3].softmax(1).topk(2)
    total, picks = torch.zeros_like(x), F.one_hot(chosen, 3).permute(2, 1, 0)
    for expert, pick in zip(experts, picks, strict=True):
        rank, row = torch.where(pick)
        total.index_add_(0, row, expert(x[row]) * shares[row, rank, None])
    return total


@case()
def small_algebra(_: nn.Module, x: Tensor) -> Any:
    square = x[:, :4, :4] + 4 * torch.eye(4)
    norms = torch.linalg.matrix_norm(square), x.norm(dim=(1, 2)), F.normalize(x), torch.linalg.vecdot(x, x)
    return *norms, torch.linalg.inv(square), torch.linalg.det(square), torch.linalg.solve(square, x[:, :4])


@case()
def bits(_: nn.Module, x: Tensor) -> Any:
    return x.view(torch.int32) >> 23, x.half().view(torch.uint8), (x.view(torch.int32) & -65536).view(x.dtype)


@case(lambda: nn.Linear(16, 16))
def mapped(layer: nn.Module, x: Tensor) -> Any:
    return map(lambda row, shift: (layer(row) + shift, row.sum()), x, x[0].cos())


@case(lambda: nn.Linear(16, 16))
def scanned(layer: nn.Module, x: Tensor) -> Any:
    def step(state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        state = (layer(state) + item).tanh()
        return state, state * 2

    return scan(step, x.new_zeros(x.shape[0], 16), x, dim=1, reverse=True)


@case()
def scanned_in_pairs(_: nn.Module, x: Tensor) -> Any:
    def combine(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return a[0] * b[0], a[1] * b[0] + b[1]

    return associative_scan(combine, (x.sigmoid(), x), dim=1)


@case()
def looped(_: nn.Module, x: Tensor) -> Any:
    return torch.while_loop(
        lambda n, y: y.abs().max() < 50, lambda n, y: (n + 1, y * 2), (torch.tensor(0), x)
    )[1]


@case(lambda: nn.Linear(16, 16))
def checkpointed(layer: nn.Module, x: Tensor) -> Any:
    with torch.inference_mode():
        scale = x.std()
    with torch.profiler.record_function("layer"):
        return torch.utils.checkpoint.checkpoint(layer, x / scale.clone(), use_reentrant=False)


@case(inputs=signal(4, 12, 12), forms="core")
def detections(_: nn.Module, x: Tensor) -> Any:
    corners = x[0, 0].reshape(-1, 4).sigmoid() * 20
    boxes = torch.cat([corners[:, :2] - 3, corners[:, :2] + corners[:, 2:]], 1)
    kept = torchvision.ops.nms(boxes, x[0, 1].flatten()[:36], 0.3)
    regions = torch.cat([(kept % 2)[:, None].float(), boxes[kept]], 1)
    ways = (2, False), (-1, True), (0, False)
    return kept, *(torchvision.ops.roi_align(x, regions, (3, 2), 0.5, *way) for way in ways)
