"""Gradients, with PyTorch's spelling."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Generator, Sequence
from types import GeneratorType
from typing import Any, TypeVar, cast

from . import _native
from ._native import Tensor, is_grad_enabled

__all__ = [
    "Function",
    "backward",
    "enable_grad",
    "grad",
    "inference_mode",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]

F = TypeVar("F", bound=Callable[..., Any])
Tensors = Tensor | Sequence[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None


class _Mode:
    """Sets the grad mode in a `with` block, or in each call of a function that it decorates."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(is_grad_enabled())
        _native.set_grad_enabled(self._enabled)

    def __exit__(self, *_: object) -> None:
        _native.set_grad_enabled(self._outer.pop())

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            with _Mode(self._enabled):
                result = function(*args, **kwargs)
            return self._steps(result) if isinstance(result, GeneratorType) else result

        return cast(F, decorated)

    def _steps(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """`generator`, with the mode set only while it runs."""
        resume: Callable[[Any], Any] = generator.send
        reply = None
        while True:
            try:
                with _Mode(self._enabled):
                    item = resume(reply)
            except StopIteration as stop:
                return stop.value
            try:
                resume, reply = generator.send, (yield item)
            except BaseException as error:
                resume, reply = generator.throw, error


def no_grad(function: Any = None) -> Any:
    """Turns recording off, in a `with` block or a decorated function."""
    return _Mode(False) if function is None else _Mode(False)(function)


def enable_grad(function: Any = None) -> Any:
    """Turns recording on, in a `with` block or a decorated function."""
    return _Mode(True) if function is None else _Mode(True)(function)


def inference_mode(mode: Any = True) -> Any:
    """The same as `no_grad`, unless `mode` is false."""
    return no_grad(mode) if callable(mode) else _Mode(not mode)


class set_grad_enabled(_Mode):
    """Turns recording on or off for this thread: from now on, in a `with` block, or in a function."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        self._before = is_grad_enabled()
        _native.set_grad_enabled(mode)

    def __enter__(self) -> None:
        _native.set_grad_enabled(self._before)
        super().__enter__()

    def __call__(self, function: F) -> F:
        _native.set_grad_enabled(self._before)
        return super().__call__(function)


class Node:
    """The operation that made a tensor."""

    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{self.name()} object>"


@functools.cache
def node(name: str) -> Node:
    return type(name, (Node,), {})()


class _Slot:
    """Where a tensor keeps its `.grad`. It lasts as long as the tensor."""

    def __init__(self, tensor: Tensor) -> None:
        key, slots = id(tensor), _slots
        self.tensor = weakref.ref(tensor, lambda _: slots.pop(key, None))
        self.grad: Tensor | None = None
        # Whether a backward pass adds to it.
        self.collects = False


# By identity, since `==` on tensors is elementwise.
_slots: dict[int, _Slot] = {}


def _slot(tensor: Tensor) -> _Slot:
    return _slots.get(id(tensor)) or _slots.setdefault(id(tensor), _Slot(tensor))


def require_grad(tensor: Tensor, requires_grad: bool) -> None:
    if requires_grad and not tensor.requires_grad:
        if not (tensor.dtype.is_floating_point or tensor.dtype.is_complex):
            raise RuntimeError(f"requires_grad: got {tensor.dtype}; it must be floating-point or complex")
        _slot(tensor).collects = True
    elif not requires_grad and not tensor.is_leaf:
        raise RuntimeError("requires_grad: only a leaf can stop requiring a gradient; use `detach`")
    tensor._record(requires_grad)


def retain_grad(tensor: Tensor) -> None:
    if not tensor.requires_grad:
        raise RuntimeError("retain_grad: the tensor does not require a gradient")
    _slot(tensor).collects = True


def get_grad(tensor: Tensor) -> Tensor | None:
    slot = _slots.get(id(tensor))
    return None if slot is None else slot.grad


def set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"grad: got {type(grad).__name__}; it must be a tensor or None")
        if (grad.shape, grad.dtype, grad.device) != (
            tensor.shape,
            tensor.dtype,
            tensor.device,
        ) or grad is tensor:
            got, wanted = (f"{x.dtype} {list(x.shape)} on {x.device}" for x in (grad, tensor))
            raise RuntimeError(f"grad: got {got}; it must be another tensor of {wanted}")
    _slot(tensor).grad = grad


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(
    name: str, outputs: Tensors, seeds: Seeds, inputs: list[Tensor], retain: bool | None, create_graph: bool
) -> list[Tensor | None]:
    roots = _listed(outputs)
    given = [None] * len(roots) if seeds is None else _listed(seeds)
    if len(given) != len(roots):
        raise RuntimeError(f"{name}: got {len(given)} gradients for {len(roots)} outputs")
    totals: list[Tensor | None] = [None] * len(inputs)
    for at, (root, seed) in enumerate(zip(roots, given, strict=True)):
        if seed is None and root.requires_grad and (root.numel() != 1 or root.dtype.is_complex):
            got = f"{root.dtype} {list(root.shape)}"
            raise RuntimeError(f"{name}: the output is {got}; give its gradient, or make it one real number")
        seed = root.new_ones(root.shape) if seed is None else seed
        found = _native.gradients(root, seed, inputs, bool(retain) or at + 1 < len(roots), create_graph)
        totals = [b if a is None else a if b is None else a + b for a, b in zip(totals, found, strict=True)]
    return totals


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` for each of `inputs`. No tensor's `.grad` changes."""
    targets = _listed(inputs)
    found = _gradients("grad", outputs, grad_outputs, targets, retain_graph, create_graph)
    if materialize_grads:
        return tuple(x.new_zeros(x.shape) if g is None else g for x, g in zip(targets, found, strict=True))
    if not allow_unused and any(gradient is None for gradient in found):
        raise RuntimeError("grad: an input was not used for the outputs; set `allow_unused` to get None")
    return tuple(found)


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradient of `tensors` to the `.grad` of each leaf, or of each of `inputs`."""
    if inputs is None:
        alive = (slot.tensor() for slot in list(_slots.values()) if slot.collects)
        targets = [tensor for tensor in alive if tensor is not None and tensor.requires_grad]
    else:
        targets = _listed(inputs)
    found = _gradients("backward", tensors, grad_tensors, targets, retain_graph, create_graph)
    with _Mode(create_graph):
        for target, gradient in zip(targets, found, strict=True):
            if gradient is None:
                continue
            slot = _slot(target)
            if slot.grad is None:
                slot.grad = gradient
            else:
                slot.grad = slot.grad + gradient if create_graph else slot.grad.add_(gradient)


class Context:
    """Carries what a `Function`'s `forward` leaves for its `backward`. It takes any attribute."""

    def __init__(self, args: Sequence[object]) -> None:
        self.needs_input_grad = tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self.non_differentiable: tuple[Tensor, ...] = ()

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self.non_differentiable = outputs

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        # A clone costs nothing until one of the two is written to.
        with _Mode(True):
            self.saved_tensors = tuple(None if tensor is None else tensor.clone() for tensor in tensors)


class Function:
    """An operation with its own gradient. Give it static methods `forward` and `backward`, as in PyTorch."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    # If a subclass has it, `forward` is not given the context.
    setup_context: Callable[..., None] | None = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        context, places = Context(args), [at for at, arg in enumerate(args) if isinstance(arg, Tensor)]
        with _Mode(False):
            if cls.setup_context is None:
                result = cls.forward(context, *args)
            else:
                cls.setup_context(context, args, result := cls.forward(*args))
        count = len(args)

        def backward(grads: list[Tensor]) -> list[Tensor | None]:
            found = cls.backward(context, *grads)
            found = found if isinstance(found, tuple) else (found,)
            if len(found) < count:
                raise RuntimeError(
                    f"{cls.__name__}: `backward` gave {len(found)} gradients for {count} inputs"
                )
            return [found[at] for at in places]

        plain, constant = _listed(result), set(map(id, context.non_differentiable))
        attached = _native.attach_function(cls.__name__, backward, [args[at] for at in places], plain)
        outputs = [old if id(old) in constant else new for old, new in zip(plain, attached, strict=True)]
        return outputs[0] if isinstance(result, Tensor) else tuple(outputs)
