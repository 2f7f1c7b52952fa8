"""The backward pass, and where its results are kept."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import _native
from .._native import Tensor
from ._modes import Mode

Tensors = Tensor | Sequence[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None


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
        # Then a pass must reach it, even if its leaves are gone.
        self.has_hook = False
        # Whether a pass for other tensors is waiting for its gradient.
        self.is_awaited = False

    def add(self, gradient: Tensor, create_graph: bool) -> None:
        """As in PyTorch, only a leaf's gradient grows in place."""
        with Mode(create_graph):
            if self.grad is None:
                self.grad = gradient
            elif not create_graph and (tensor := self.tensor()) is not None and tensor.is_leaf:
                self.grad.add_(gradient)
            else:
                self.grad = self.grad + gradient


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


def retains_grad(tensor: Tensor) -> bool:
    return not tensor.is_leaf and _slot(tensor).collects


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> _native.RemovableHandle:
    handle = tensor._register_hook(hook)
    _slot(tensor).has_hook = True
    return handle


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


def listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(
    name: str, outputs: Tensors, seeds: Seeds, inputs: list[Tensor], retain: bool | None, create_graph: bool
) -> list[Tensor | None]:
    roots = listed(outputs)
    given = [None] * len(roots) if seeds is None else listed(seeds)
    if len(given) != len(roots):
        raise RuntimeError(f"{name}: got {len(given)} gradients for {len(roots)} outputs")
    filled = [_seed(name, root, seed) for root, seed in zip(roots, given, strict=True)]
    if not roots:
        return [None] * len(inputs)
    root, seed = roots[0], filled[0]
    if len(roots) > 1:
        # One pass from a common root visits each node, and runs each hook, once.
        with Mode(True):
            (root,) = _native.attach_function(name, lambda *_: filled, roots, [seed := root.new_ones([])])
    return _native.gradients(root, seed, inputs, bool(retain), create_graph)


def _seed(name: str, root: Tensor, seed: Tensor | None) -> Tensor:
    if not root.requires_grad:
        cure = "compute it outside `no_grad`, from a tensor that requires one"
        raise RuntimeError(f"{name}: the output does not require a gradient; {cure}")
    if seed is None and (root.numel() != 1 or root.dtype.is_complex):
        got = f"{root.dtype} {list(root.shape)}"
        raise RuntimeError(f"{name}: the output is {got}; give its gradient, or make it one real number")
    if seed is None:
        return root.new_ones(root.shape)
    if not isinstance(seed, Tensor):
        raise TypeError(f"{name}: got {type(seed).__name__} as a gradient; it must be a tensor or None")
    if seed.shape != root.shape:
        raise RuntimeError(
            f"{name}: the gradient has shape {list(seed.shape)}; the output has {list(root.shape)}"
        )
    return seed


@contextlib.contextmanager
def _retaining(create_graph: bool, but: Sequence[Tensor] = ()) -> Iterator[None]:
    """Adds to the tensors that retain their gradients, where a pass meets them on its way to others."""
    met: list[tuple[_Slot, Tensor]] = []
    left_out = set(map(id, but))

    def note(slot: _Slot, gradient: Tensor) -> None:
        met.append((slot, gradient))

    with contextlib.ExitStack() as stack:
        for key, slot in list(_slots.items()):
            tensor = slot.tensor() if slot.collects and not slot.is_awaited else None
            if tensor is not None and not tensor.is_leaf and key not in left_out:
                stack.enter_context(tensor._register_hook(functools.partial(note, slot)))
                stack.callback(setattr, slot, "is_awaited", False)
                slot.is_awaited = True
        yield
    for slot, gradient in met:
        slot.add(gradient, create_graph)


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
    """The gradient of `outputs` for each of `inputs`. No leaf's `.grad` changes."""
    targets = listed(inputs)
    with _retaining(create_graph):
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
        alive = (slot.tensor() for slot in list(_slots.values()) if slot.collects or slot.has_hook)
        targets = [tensor for tensor in alive if tensor is not None and tensor.requires_grad]
    else:
        targets = listed(inputs)
    with contextlib.nullcontext() if inputs is None else _retaining(create_graph, but=targets):
        found = _gradients("backward", tensors, grad_tensors, targets, retain_graph, create_graph)
    for target, gradient in zip(targets, found, strict=True):
        if gradient is not None and ((slot := _slot(target)).collects or inputs is not None):
            slot.add(gradient, create_graph)
