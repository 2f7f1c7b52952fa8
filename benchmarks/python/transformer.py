"""A training step of small language models against PyTorch eager: forward, loss, backward and AdamW."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

import common
import torch
from torch import Tensor, nn
from torch.nn import functional

GOAL = 1.2
TURN_SECONDS = 0.1


class Config(NamedTuple):
    # "encoder" is the stock layer. "decoder" makes it causal, with GELU and normalisation first.
    # "manual" is that, written out from linear layers, matmul and softmax.
    style: str
    dropout: float
    width: int
    heads: int
    depth: int
    batch: int
    length: int
    words: int


MODELS = [
    Config("encoder", 0.1, 128, 4, 2, 16, 64, 1000),
    Config("encoder", 0.0, 256, 8, 2, 8, 64, 2000),
    Config("decoder", 0.0, 64, 4, 4, 16, 32, 256),
    Config("decoder", 0.0, 128, 4, 2, 4, 256, 1000),
    Config("manual", 0.0, 128, 4, 2, 8, 128, 500),
    Config("manual", 0.1, 96, 6, 3, 12, 50, 500),
]


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.heads, self.dropout = config.width, config.heads, nn.Dropout(config.dropout)
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, future: Tensor) -> Tensor:
        parts = self.qkv(self.first(x)).chunk(3, 2)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(2, 3) / math.sqrt(q.size(3))
        weights = self.dropout(scores.masked_fill(future, -math.inf).softmax(3))
        x = x + self.dropout(self.out((weights @ v).transpose(1, 2).reshape(x.shape)))
        return x + self.dropout(self.down(functional.gelu(self.up(self.second(x)))))


def make_layer(config: Config) -> nn.Module:
    if config.style == "manual":
        return Block(config)
    is_decoder = config.style == "decoder"
    sizes = (config.width, config.heads, 4 * config.width)
    activation = "gelu" if is_decoder else "relu"
    return nn.TransformerEncoderLayer(
        *sizes, config.dropout, activation, batch_first=True, norm_first=is_decoder
    )


def trainer(config: Config) -> Callable[[], None]:
    tokens, positions = nn.Embedding(config.words, config.width), nn.Embedding(config.length, config.width)
    layers = [make_layer(config) for _ in range(config.depth)]
    norm, head = nn.LayerNorm(config.width), nn.Linear(config.width, config.words)
    params = nn.ModuleList([tokens, positions, *layers, norm, head]).parameters()
    optimizer = torch.optim.AdamW(params, 1e-4, fused=True)
    places = torch.arange(config.length)
    future = places.unsqueeze(1) < places
    masks = {"encoder": (), "decoder": (future, None, True), "manual": (future,)}[config.style]

    def step() -> None:
        source, target = torch.randint(config.words, (2, config.batch, config.length))
        x = tokens(source) + positions(places)
        for layer in layers:
            x = layer(x, *masks)
        optimizer.zero_grad()
        functional.cross_entropy(head(norm(x)).flatten(0, 1), target.flatten()).backward()
        optimizer.step()

    return step


def serve() -> None:
    """Answers as `src/bin/transformer.rs` does."""
    for line in sys.stdin:
        first, *rest = line.split()
        if rest:
            step = trainer(Config(first, float(rest[0]), *map(int, rest[1:])))
            step()
        print("ready" if rest else common.time(float(first), step), flush=True)


def measure(libraries: Sequence[common.Worker], config: Config, rounds: int) -> list[object]:
    """The row of one model. The libraries take turns, so that a change in the machine's speed meets both."""
    for ask in libraries:
        ask(*config)
    turns = [[float(ask(TURN_SECONDS)) for ask in libraries] for _ in range(rounds)]
    times = (f"{median(side) * 1e3:.1f}" for side in zip(*turns, strict=True))
    ratio = median(theirs / ours for ours, theirs in turns)
    return [*config, *times, f"{ratio:.2f}×", common.verdict(ratio >= GOAL)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=common.THREADS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    binary = common.build("transformer")
    peer = ["env", common.TUNED_GLIBC, sys.executable, __file__, "--serve"]
    for threads in options.threads:
        with common.worker([binary], threads) as ours, common.worker(peer, threads) as theirs:
            rows = [measure([ours, theirs], config, options.rounds) for config in MODELS]
        print(f"{threads} thread(s) of {common.processor()}. Goal: {GOAL}× PyTorch {torch.__version__}.\n")
        common.print_table([*Config._fields, "foldspar ms", "PyTorch ms", "speed", "goal"], rows)


if __name__ == "__main__":
    main()
