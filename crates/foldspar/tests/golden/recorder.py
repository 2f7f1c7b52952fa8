"""Runs a case in PyTorch and writes down its inputs, outputs and gradients, for the Rust tests."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

type_names = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
recorded: list[dict[str, Any]] = []
_generator = torch.Generator()


def start(family: str) -> None:
    """Begins a file of cases."""
    recorded.clear()
    _generator.manual_seed(zlib.crc32(family.encode()))


def rand(*shape: int, low: float = -2, high: float = 2, dtype: torch.dtype = torch.float32) -> Tensor:
    """Short, distinct numbers in random order, so that no tie or kink spoils a finite difference."""
    if dtype.is_complex:
        return torch.complex(*(rand(*shape, low=low, high=high, dtype=dtype.to_real()) for _ in range(2)))
    count = math.prod(shape)
    places = torch.randperm(count, generator=_generator) + 0.1 + 0.8 * torch.rand(count, generator=_generator)
    values = low + (high - low) * places.double() / max(count, 1)
    return values.round(decimals=3 if count < 400 else 5).view(shape).to(dtype)


def ints(*shape: int, low: int = 0, high: int, dtype: torch.dtype = torch.int64) -> Tensor:
    """Integers in `low..high`."""
    return torch.randint(low, high, shape, generator=_generator).to(dtype)


def cotangent(output: Tensor) -> Tensor:
    """The weights that turn an output into one number. `cotangent` in the Rust tests gives the same."""
    real = (torch.arange(output.numel()) * 5 % 7 - 2.5).view(output.shape) / 4
    return (real * (1 + 0.5j) if output.is_complex() else real).to(output.dtype)


def encode(tensor: Tensor) -> dict[str, Any]:
    flat = tensor.detach().resolve_conj().flatten().clone()
    flat = torch.view_as_real(flat).flatten() if flat.is_complex() else flat
    values: list[Any] = flat.tolist()
    if flat.is_floating_point():
        # NumPy prints the shortest text that reads back as the same f32.
        texts = [str(value) for value in (flat if flat.dtype == torch.float64 else flat.float()).numpy()]
        values = [float(text) if math.isfinite(float(text)) else text for text in texts]
    return {"dtype": type_names[tensor.dtype], "shape": list(tensor.shape), "values": values}


def case(
    name: str,
    function: Callable[..., Tensor | Sequence[Tensor]],
    *inputs: Tensor,
    grad: bool = True,
    smooth: bool = True,
) -> None:
    """Records `function(*inputs)`.

    With `grad`, every float or complex input gets a gradient. Turn `smooth` off for inputs at a kink or a
    pole, where PyTorch's gradient is a convention that finite differences do not give.

    Cases named `op` and `op: detail` all run the Rust function listed as `op`.
    """
    leaves = [x.clone().requires_grad_(grad and (x.is_floating_point() or x.is_complex())) for x in inputs]
    result = function(*leaves)
    outputs = [result] if isinstance(result, Tensor) else list(result)
    if recorded_outputs := [output for output in outputs if output.requires_grad]:
        torch.autograd.backward(recorded_outputs, [cotangent(output) for output in recorded_outputs])
    recorded.append(
        {
            "name": name,
            "smooth": smooth,
            "inputs": [encode(x) for x in inputs],
            "outputs": [encode(output) for output in outputs],
            "grads": [None if leaf.grad is None else encode(leaf.grad) for leaf in leaves],
        }
    )
