"""Runs a graph in foldspar, on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule
from torch.utils.dlpack import to_dlpack

from .. import _native
from .serialise import serialise
from .support import report
from .weights import borrowed


class Segment:
    """A graph that runs on `device`. Its first `weights` inputs seldom change."""

    def __init__(self, graph: Graph, weights: int, device: str) -> None:
        self._graph, self._weights = graph, weights
        self._native = _native.Graph(serialise(graph), weights, device, torch.get_default_dtype())
        # It stands for this segment in a table, which must not keep the plans alive.
        self._key = object()
        self._fallback: GraphModule | None = None

    def function(self) -> Callable[..., Sequence[Tensor]]:
        """A plain function, which is what FX can call."""

        def foldspar_segment(*args: Any) -> Sequence[Tensor]:
            return self._run(args) if self._fallback is None else self._fallback(*args)

        return foldspar_segment

    def _run(self, args: tuple[Any, ...]) -> Sequence[Tensor]:
        weights = borrowed(self._key, args[: self._weights]) if self._weights else []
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
