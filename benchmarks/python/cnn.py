"""A training step of small CNNs, against PyTorch eager in the faster of its two memory formats.

A model is a list of words that both sides build their layers from. `( BODY + SHORTCUT )` is a residual block.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import common
import torch
from torch import Tensor, nn

GOAL = 1.2
ROUNDS = 5


def conv(inputs: int, outputs: int, kernel: int, padding: int = 0) -> str:
    return f"conv,{inputs},{outputs},{kernel},1,{padding},1,1 relu"


def normed(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> str:
    return f"conv,{inputs},{outputs},{kernel},{stride},{kernel // 2},{groups},0 norm,{outputs}"


def residual(inputs: int, outputs: int, stride: int) -> str:
    shortcut = normed(inputs, outputs, 1, stride) if stride > 1 else ""
    return f"( {normed(inputs, outputs, 3, stride)} relu {normed(outputs, outputs, 3)} + {shortcut} ) relu"


def separable(inputs: int, outputs: int, stride: int) -> str:
    return f"{normed(inputs, inputs, 3, stride, inputs)} relu {normed(inputs, outputs, 1)} relu"


# The shape of a batch, and then the layers.
MODELS = {
    "LeNet-5": [
        "64,1,28,28",
        f"{conv(1, 6, 5)} max,2 {conv(6, 16, 5)} max,2",
        "flatten linear,256,120 relu linear,120,84 relu linear,84,10",
    ],
    "MNIST 3×3": [
        "64,1,28,28",
        f"{conv(1, 32, 3)} {conv(32, 64, 3)} max,2",
        "flatten linear,9216,128 relu linear,128,10",
    ],
    "MNIST 5×5": [
        "64,1,28,28",
        f"{conv(1, 32, 5)} max,2 {conv(32, 64, 5)} max,2",
        "flatten linear,1024,10",
    ],
    "VGG-like": [
        "32,3,32,32",
        f"{conv(3, 32, 3, 1)} max,2 {conv(32, 64, 3, 1)} max,2 {conv(64, 128, 3, 1)} avg,2",
        "flatten linear,2048,10",
    ],
    "ResNet-8": [
        "32,3,32,32",
        f"{normed(3, 16, 3)} relu {residual(16, 16, 1)} {residual(16, 32, 2)} {residual(32, 64, 2)}",
        "mean flatten linear,64,10",
    ],
    "strided": [
        "32,3,32,32",
        f"{normed(3, 32, 3, 2)} relu {normed(32, 64, 3, 2)} relu {normed(64, 128, 3, 2)} relu",
        "mean flatten linear,128,10",
    ],
    "MobileNet-like": [
        "32,3,32,32",
        f"{normed(3, 32, 3)} relu {separable(32, 64, 2)} {separable(64, 64, 1)} {separable(64, 128, 2)}",
        "mean flatten linear,128,10",
    ],
}


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.body(x) + self.shortcut(x)
        return total


def layers(words: Iterator[str]) -> nn.Sequential:
    """The layers up to the end of the words, or of a branch."""
    model = nn.Sequential()
    for word in words:
        name, *texts = word.split(",")
        match name, [int(text) for text in texts]:
            case "conv", [inputs, outputs, kernel, stride, padding, groups, bias]:
                model.append(nn.Conv2d(inputs, outputs, kernel, stride, padding, 1, groups, bias == 1))
            case "norm", [channels]:
                model.append(nn.BatchNorm2d(channels))
            case "linear", [inputs, outputs]:
                model.append(nn.Linear(inputs, outputs))
            case "max", [kernel]:
                model.append(nn.MaxPool2d(kernel))
            case "avg", [kernel]:
                model.append(nn.AvgPool2d(kernel))
            case "mean", []:
                model.append(nn.AdaptiveAvgPool2d(1))
            case "relu", []:
                model.append(nn.ReLU(inplace=True))
            case "flatten", []:
                model.append(nn.Flatten())
            case "(", []:
                model.append(Residual(layers(words), layers(words)))
            case "+" | ")", []:
                break
            case _:
                raise ValueError(f"`{word}` is not a layer")
    return model


def torch_seconds(words: list[str], memory_format: torch.memory_format, budget: float) -> float:
    images = torch.randn([int(size) for size in words[0].split(",")]).to(memory_format=memory_format)
    labels = torch.arange(len(images)) % 10
    model = layers(iter(words[1:])).to(memory_format=memory_format)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    step()
    return common.time(budget, step)


def row(binary: Path, name: str, threads: int, budget: float) -> list[str]:
    print(f"{name} on {threads}", file=sys.stderr)
    words = " ".join(MODELS[name]).split()
    torch.set_num_threads(threads)
    rounds = [
        (
            common.run([binary, str(budget), *words], threads)["seconds"],
            torch_seconds(words, torch.contiguous_format, budget),
            torch_seconds(words, torch.channels_last, budget),
        )
        for _ in range(ROUNDS)
    ]
    # A shared machine changes speed from second to second, so each ratio is taken within a round.
    ratio = statistics.median(min(theirs) / ours for ours, *theirs in rounds)
    times = (f"{statistics.median(seconds) * 1e3:.1f}" for seconds in zip(*rounds, strict=True))
    return [name, str(threads), *times, f"{ratio:.2f}×", common.verdict(ratio >= GOAL)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", action="append", choices=list(MODELS), help="only this one; may be repeated"
    )
    parser.add_argument("--seconds", type=float, default=0.15, help="the time for each measurement")
    arguments = parser.parse_args()
    # PyTorch is fastest with glibc tuned, which takes a restart. foldspar's runs do not inherit that.
    if os.environ.pop("GLIBC_TUNABLES", None) is None:
        os.execvp("env", ["env", common.TUNED_GLIBC, sys.executable, *sys.argv])
    binary = common.build("cnn")
    print(
        f"A training step of a CNN, on {common.processor()}\n\nGoal: {GOAL}× PyTorch {torch.__version__}.\n"
    )
    header = ["model", "threads", "foldspar ms", "PyTorch ms", "channels-last ms", "ratio", "goal"]
    names = arguments.model or list(MODELS)
    rows = [row(binary, name, threads, arguments.seconds) for name in names for threads in common.THREADS]
    common.print_table(header, rows)


if __name__ == "__main__":
    main()
