"""Makes the arguments of a fold's batches from rows of PyTorch's tensors, with one gather each.

Results of one kind are copied to one buffer, their pool. If autograd followed that buffer, each gather would
cost its whole size on the way back. So a gather is linked to the earlier ones only by empty tokens, which
order them, and the gradients travel through a second buffer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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

    def gather(self, new: Sequence[Tensor], rows: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
        """Appends `new`, and gives `rows` in parts of `sizes`."""
        if new:
            start, self.used = self.used, self.used + sum(value.shape[0] for value in new)
            if self.used > self.buffer.shape[0]:
                old, self.buffer = self.buffer, self.buffer.new_empty((4 * self.used, *self.buffer.shape[1:]))
                self.buffer[:start] = old[:start]
            torch.cat(new, out=self.buffer[start : self.used])
        # The parts are not views to autograd, so they may be written to.
        return self.buffer.index_select(0, rows).unsafe_split_with_sizes(sizes)

    def grads(self) -> Tensor:
        """The gradient of each row, so far in this backward pass."""
        current = torch._C._current_graph_task_id()
        if self._grads is None or self._pass != current:
            self._grads, self._pass = self.buffer.new_zeros((self.used, *self.buffer.shape[1:])), current
        return self._grads


class _Gather(torch.autograd.Function):
    """`_Pool.gather`, and a token. Its backward runs after that of each later gather that takes the token."""

    @staticmethod
    def forward(ctx: Any, plan: tuple[_Pool, int, Tensor, list[int]], *inputs: Tensor) -> tuple[Tensor, ...]:
        """`plan` has the number of new values, which the earlier tokens follow in `inputs`."""
        pool, count, rows, sizes = plan
        ctx.plan = (
            pool,
            rows,
            sizes,
            pool.used,
            [value.shape[0] for value in inputs[:count]],
            len(inputs) - count,
        )
        ctx.set_materialize_grads(False)
        return pool.gather(inputs[:count], rows, [0, *sizes])

    @staticmethod
    def backward(ctx: Any, _token: Tensor | None, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        pool, rows, sizes, start, counts, tokens = ctx.plan
        totals = pool.grads()
        if all(grad is not None for grad in grads):
            totals.index_add_(0, rows, torch.cat(grads) if len(grads) > 1 else grads[0])
        else:
            for part, grad in zip(rows.split(sizes), grads, strict=True):
                if grad is not None:
                    totals.index_add_(0, part, grad)
        new = totals[start : start + sum(counts)]
        # These rows are final, but a graph of this pass would count the writes to the others.
        parts = new.clone().split(counts) if torch.is_grad_enabled() else new.unsafe_split_with_sizes(counts)
        return None, *parts, *(None,) * tokens


class TorchValues(Values):
    tensor_class, has_pools = Tensor, True

    def __init__(self, cuda: bool) -> None:
        super().__init__()
        self._cuda = cuda
        self._pools: dict[int, _Pool] = {}
        # For each gather so far, if gradients pass through it.
        self._tokens: list[Tensor | None] = []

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

    def gather(
        self, kind: int, new: list[int], earlier: list[int], is_tracked: bool, rows: object, sizes: list[int]
    ) -> Sequence[Tensor]:
        values = [self._values[at] for at in new]
        pool = self._pools.get(kind) or self._pools.setdefault(kind, _Pool(values[0]))
        index = torch.from_dlpack(rows).to(pool.buffer.device)
        if not (is_tracked and torch.is_grad_enabled()):
            self._tokens.append(None)
            return pool.gather(values, index, sizes)
        tokens = [self._tokens[at] for at in earlier]
        token, *parts = _Gather.apply((pool, len(values), index, sizes), *values, *tokens)
        self._tokens.append(token)
        return parts
