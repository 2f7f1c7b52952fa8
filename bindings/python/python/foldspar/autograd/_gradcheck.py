"""Checks gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._native import Tensor
from ..ops import aten
from ._engine import listed
from .functional import jacobian


def _estimate(function: Callable[[Tensor], Tensor], x: Tensor, eps: float) -> Tensor:
    def moved(at: int, by: float) -> Tensor:
        flat = x.detach().reshape(-1).clone()
        flat[at] += by
        return function(flat.view(x.shape)).detach()

    return aten.stack([(moved(at, eps) - moved(at, -eps)) / (2 * eps) for at in range(x.numel())], 1)


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether the gradients of `func` match finite differences. It takes real tensors, best in doubles."""
    args = listed(inputs)
    places = [at for at, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad]
    if not places or any(args[at].is_complex() for at in places):
        raise ValueError("gradcheck: some inputs must require a gradient, and those must be real")
    for at in filter(lambda at: args[at].numel(), places):

        def flat(x: Tensor, at: int = at) -> Tensor:
            outputs = listed(func(*args[:at], x, *args[at + 1 :]))
            reals = (aten.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in outputs)
            return aten.cat([y.reshape(-1) for y in reals if y.is_floating_point()])

        want = _estimate(flat, args[at], eps)
        got = jacobian(flat, args[at]).view(want.shape).to(want.dtype)
        if not got.allclose(want, rtol, atol):
            if raise_exception:
                raise RuntimeError(
                    f"gradcheck: for input {at}, the Jacobian is\n{got}\nand its estimate\n{want}"
                )
            return False
    return True
