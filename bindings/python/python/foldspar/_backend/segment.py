"""Runs a graph in foldspar, on PyTorch's tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule
from torch.utils.dlpack import to_dlpack

from .. import _native
from .serialise import serialise
from .support import report

# For each parameter by identity: a weak reference that removes the entry, its state, and the borrowed weight.
_weights: dict[int, tuple[object, tuple[object, ...], _native.Weight]] = {}


def _weight(parameter: Tensor) -> _native.Weight:
    """The same object for as long as `parameter` is unchanged, since packed copies hang on it."""
    key, version = id(parameter), 0 if parameter.is_inference() else parameter._version
    state = parameter.data_ptr(), version, parameter.dtype, parameter.shape, parameter.stride()
    known = _weights.get(key)
    if known is not None and known[1] == state and known[2].looks_unchanged():
        return known[2]
    weight, weights = _native.Weight(to_dlpack(parameter.detach())), _weights
    weights[key] = weakref.ref(parameter, lambda _: weights.pop(key, None)), state, weight
    return weight


class Segment:
    """A graph whose first `weights` inputs seldom change."""

    def __init__(self, graph: Graph, weights: int) -> None:
        self._graph, self._weights = graph, weights
        self._native = _native.Graph(serialise(graph), weights)
        self._fallback: GraphModule | None = None

    def function(self) -> Callable[..., Sequence[Tensor]]:
        """A plain function, which is what FX can call."""

        def foldspar_segment(*args: Any) -> Sequence[Tensor]:
            return self._run(args) if self._fallback is None else self._fallback(*args)

        return foldspar_segment

    def _run(self, args: tuple[Any, ...]) -> Sequence[Tensor]:
        weights = [_weight(parameter) for parameter in args[: self._weights]]
        inputs = [to_dlpack(arg) if isinstance(arg, Tensor) else arg for arg in args[self._weights :]]
        try:
            return [torch.from_dlpack(capsule) for capsule in self._native.run(weights, inputs)]
        except MemoryError:
            raise
        except (RuntimeError, IndexError, BufferError) as error:
            refusal = str(error)
        # The graph is pure, so it can run again. If the input is at fault, PyTorch raises its own error.
        fallback = GraphModule(torch.nn.Module(), self._graph)
        outputs = fallback(*args)
        self._fallback = fallback
        report(f"a graph that it cannot run ({refusal})")
        return outputs
