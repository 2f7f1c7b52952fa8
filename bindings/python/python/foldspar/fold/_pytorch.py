"""Makes the arguments of a fold's batches from rows of PyTorch's tensors, with one gather each.

Results of one type and width are copied to one buffer, their pool. If autograd followed that buffer, each
gather would cost its whole size on the way back. So `_Store` and `_Gather` are linked only by an empty token,
which orders them, and the gradients travel through a second buffer.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ._values import Values


class _Pool:
    def __init__(self, model: Tensor) -> None:
        self.buffer = model.new_empty((0, *model.shape[1:]))
        self.used = 0
        self._grads: Tensor | None = None
        self._pass = -1

    def store(self, start: int, value: Tensor) -> None:
        end = start + len(value)
        if end > len(self.buffer):
            old, self.buffer = self.buffer, self.buffer.new_empty((4 * end, *self.buffer.shape[1:]))
            self.buffer[: self.used] = old[: self.used]
        self.buffer[start:end] = value
        self.used = max(self.used, end)

    def grads(self) -> Tensor:
        """The gradient of each row, so far in this backward pass."""
        current = torch._C._current_graph_task_id()
        if self._grads is None or self._pass != current:
            self._grads, self._pass = self.buffer.new_zeros((self.used, *self.buffer.shape[1:])), current
        return self._grads


class _Store(torch.autograd.Function):
    """Gives a token for values that are in their pools. Its backward runs after that of all their gathers."""

    @staticmethod
    def forward(ctx: Any, places: list[tuple[_Pool, int, int]], *values: Tensor) -> Tensor:
        ctx.places = places
        ctx.set_materialize_grads(False)
        return torch.empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *(pool.grads().narrow(0, start, rows).clone() for pool, start, rows in ctx.places)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, picks: list[tuple[_Pool, Tensor]], *tokens: Tensor) -> tuple[Tensor, ...]:
        ctx.picks, ctx.tokens = picks, len(tokens)
        ctx.set_materialize_grads(False)
        return tuple(pool.buffer.index_select(0, rows) for pool, rows in picks)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[None, ...]:
        for (pool, rows), grad in zip(ctx.picks, grads, strict=True):
            if grad is not None:
                pool.grads().index_add_(0, rows, grad)
        return (None,) * (1 + ctx.tokens)


class TorchValues(Values):
    tensor_class, has_pools = Tensor, True

    def __init__(self, cuda: bool) -> None:
        super().__init__()
        self._cuda = cuda
        self._pools: dict[int, _Pool] = {}
        # For each value in a pool, its token, if it requires a gradient.
        self._tokens: dict[int, Tensor | None] = {}

    @contextmanager
    def running(self, volatile: bool) -> Iterator[None]:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not volatile):
            yield
        # The graph holds the pools, but the backward pass needs no values.
        for pool in self._pools.values():
            pool.buffer = pool.buffer.new_empty((0, *pool.buffer.shape[1:]))

    def integers(self, capsule: object) -> Tensor:
        return torch.from_dlpack(capsule).cuda() if self._cuda else torch.from_dlpack(capsule)

    def cat(self, tensors: list[Tensor]) -> Tensor:
        return torch.cat(tensors)

    def _gather(self, recipes: list[tuple[int, Any, list[tuple[int, int]]]]) -> list[Tensor]:
        self._store(
            {
                at: (number, start)
                for number, _, sources in recipes
                for at, start in sources
                if at not in self._tokens
            }
        )
        tokens: dict[int, Tensor] = {}
        picks, is_tracked = [], []
        for number, capsule, sources in recipes:
            pool = self._pools[number]
            picks.append((pool, torch.from_dlpack(capsule).to(pool.buffer.device)))
            own = {id(token): token for at, _ in sources if (token := self._tokens[at]) is not None}
            tokens |= own
            is_tracked.append(bool(own))
        tracked = [pick for pick, flag in zip(picks, is_tracked, strict=True) if flag]
        results = iter(_Gather.apply(tracked, *tokens.values()) if tracked else ())
        return [
            next(results) if flag else pool.buffer.index_select(0, rows)
            for (pool, rows), flag in zip(picks, is_tracked, strict=True)
        ]

    def _store(self, new: dict[int, tuple[int, int]]) -> None:
        places, tracked = [], []
        for at, (number, start) in new.items():
            value = self._values[at]
            pool = self._pools.get(number) or self._pools.setdefault(number, _Pool(value))
            pool.store(start, value.detach())
            self._tokens[at] = None
            if value.requires_grad and torch.is_grad_enabled():
                places.append((pool, start, len(value)))
                tracked.append(at)
        if tracked:
            self._tokens |= dict.fromkeys(
                tracked, _Store.apply(places, *(self._values[at] for at in tracked))
            )
