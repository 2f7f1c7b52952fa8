"""Puts other libraries' tensors in foldspar's memory."""

from __future__ import annotations

from typing import Any, TypeVar, cast

from . import _types
from ._devices import find_device
from ._exchange import Framework, can_address, convert, framework_of, from_dlpack
from ._native import Tensor

T = TypeVar("T")

# Set on a PyTorch storage: its address once adopted.
_ADDRESS = "_foldspar_address"
# A sweep takes some 20 ms, which fewer bytes are not worth.
_WORTH_A_SWEEP = 1 << 20


def _framework(name: str, x: object) -> Framework:
    framework = framework_of(x)
    if framework is None or not hasattr(x, "__dlpack__"):
        wanted = "a tensor of PyTorch, TensorFlow, JAX, NumPy or foldspar"
        raise TypeError(f"{name}: got {type(x).__name__}; it takes {wanted}")
    return framework


def move(x: T, device: _types.Place | Any) -> T:
    """A copy of the tensor `x`, of the same library, on `device` and in foldspar's memory. Gradients pass.

    Only foldspar's own tensors can be on a "gpu" device, and NumPy's cannot be on a "cuda" one.
    """
    framework, place = _framework("move", x), find_device(device)
    if isinstance(x, Tensor):
        return cast(T, x.to(place, copy=True))
    if not can_address(framework, place):
        cure = f"`foldspar.tensor(x, device='{place}')` makes a foldspar tensor there"
        raise RuntimeError(f"move: {framework} cannot address memory on {place}; {cure}")
    if framework == "torch":
        return _move_torch(x, place)
    return convert(from_dlpack(x, device=place, copy=True), framework)


def _move_torch(x: Any, device: _types.device) -> Any:
    moved = convert(from_dlpack(x.detach().resolve_conj(), device=device, copy=True), "torch")
    setattr(moved.untyped_storage(), _ADDRESS, moved.untyped_storage().data_ptr())
    return moved.copy_(x) if x.requires_grad else moved


def adopt(x: T) -> T:
    """Moves the bytes of a PyTorch tensor, or of a module's parameters and buffers, to foldspar's allocator.

    It returns `x`. Every object keeps its identity, and views, optimisers and autograd go on working, but the
    storage can no longer be resized. A tensor of any other library cannot change, so the result is a new one.
    """
    if framework_of(x) != "torch":
        _framework("adopt", x)
        return move(x, x.device if isinstance(x, Tensor) else from_dlpack(x).device)
    import torch

    from . import _borrowers

    if not isinstance(x, torch.nn.Module | torch.Tensor):
        raise TypeError(f"adopt: got {type(x).__name__}; it takes a tensor or a module")
    tensors = [*x.parameters(), *x.buffers()] if isinstance(x, torch.nn.Module) else [x]
    for tensor in tensors:
        _check(tensor)
    kept = 0
    for storage, known in _borrowers.users(tensors).items():
        if storage.nbytes() and getattr(storage, _ADDRESS, None) != storage.data_ptr():
            kept += storage.nbytes() * _borrowers.swap(storage, _copy(storage), known)
            adopted = next(iter(known.values())).untyped_storage()
            setattr(adopted, _ADDRESS, adopted.data_ptr())
    if kept >= _WORTH_A_SWEEP:
        _borrowers.sweep()
    return x


def _check(tensor: Any) -> None:
    import torch

    if tensor.layout != torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        got = f"a {tensor.layout} tensor on {tensor.device}"
        raise RuntimeError(f"adopt: got {got}; it takes dense CPU and CUDA ones")
    if tensor.is_cpu and tensor.is_shared():
        raise RuntimeError("adopt: a tensor is in memory that other processes share; clone it first")


def _copy(storage: Any) -> Any:
    """A storage with the same bytes, in foldspar's memory."""
    import torch

    content = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return convert(from_dlpack(content, copy=True), "torch").untyped_storage()
