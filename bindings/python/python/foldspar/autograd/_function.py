"""Operations that users define, with gradients of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from .._native import Tensor
from ._modes import Mode


def _place(tensor: object, among: Sequence[object]) -> int | None:
    return next((at for at, other in enumerate(among) if other is tensor), None)


class Context:
    """Carries what a `Function`'s `forward` leaves for its `backward`. It takes any attribute."""

    def __init__(self, args: Sequence[object]) -> None:
        self.needs_input_grad = tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps `tensors` as they are when `forward` returns, for `saved_tensors`."""
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Says that these outputs have no gradient."""
        self._constant = outputs

    def mark_dirty(self, *inputs: Tensor) -> None:
        """Says that `forward` has written to these inputs, and returns them."""
        self._dirty = inputs

    def set_materialize_grads(self, value: bool) -> None:
        """Has no effect: the gradient of an output that was not used is always zeros."""


class Function:
    """An operation with its own gradient. Give it static methods `forward` and `backward`, as in PyTorch."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    # If a subclass has it, `forward` is not given the context.
    setup_context: Callable[..., None] | None = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Calls `forward`, and records `backward` as its gradient."""
        context = Context(args)
        with Mode(False):
            if cls.setup_context is None:
                result = cls.forward(context, *args)
            else:
                cls.setup_context(context, args, result := cls.forward(*args))
        results = list(result) if isinstance(result, tuple) else [result]
        inputs, outputs = ([x for x in values if isinstance(x, Tensor)] for values in (args, results))
        backward = _backward(cls, context, args, results)
        attached = iter(_native.attach_function(cls.__name__, backward, inputs, outputs))
        results = [_chosen(context, x, next(attached)) if isinstance(x, Tensor) else x for x in results]
        context._constant = context._dirty = ()
        return tuple(results) if isinstance(result, tuple) else results[0]


def _chosen(context: Context, plain: Tensor, attached: Tensor) -> Tensor:
    if _place(plain, context._constant) is not None:
        return plain
    return attached if _place(plain, context._dirty) is None else plain.copy_(attached)


def _backward(
    function: type[Function], context: Context, args: Sequence[object], results: Sequence[object]
) -> Callable[[list[Tensor], list[Tensor]], list[Tensor | None]]:
    """From the outputs and their gradients to those of the tensors among `args`. It keeps no other tensor."""
    is_input, is_output = ([isinstance(x, Tensor) for x in values] for values in (args, results))
    # A saved output comes back with its history, so that `backward` can be differentiated too.
    places = [_place(x, [y for y in results if isinstance(y, Tensor)]) for x in context.saved_tensors]
    with Mode(True):
        # A clone costs nothing until one of the two is written to.
        saved = [None if x is None else x.clone() for x in context.saved_tensors]
    context.saved_tensors = ()

    def backward(outputs: list[Tensor], grads: list[Tensor]) -> list[Tensor | None]:
        context.saved_tensors = tuple(
            x if at is None else outputs[at] for x, at in zip(saved, places, strict=True)
        )
        try:
            found = function.backward(context, *(grads.pop(0) if flag else None for flag in is_output))
        finally:
            context.saved_tensors = ()
        found = found if isinstance(found, tuple) else (found,)
        if len(found) < len(is_input):
            counts = f"{len(found)} gradients for {len(is_input)} inputs"
            raise RuntimeError(f"{function.__name__}: `backward` gave {counts}")
        return [gradient for gradient, flag in zip(found, is_input, strict=False) if flag]

    return backward
