"""Puts other libraries' tensors in foldspar's memory."""

from __future__ import annotations

from typing import Any, TypeVar, cast

from . import _types
from ._exchange import LENT, Framework, briefly, convert, framework_of
from ._native import Tensor

T = TypeVar("T")

# Set on a PyTorch storage: its address once adopted, and its earlier memory if that may be in use.
_ADDRESS, _EARLIER = "_foldspar_address", "_foldspar_earlier"


def _framework(name: str, x: object) -> Framework:
    framework = framework_of(x)
    if framework is None or not hasattr(x, "__dlpack__"):
        wanted = "a tensor of PyTorch, TensorFlow, JAX, NumPy or foldspar"
        raise TypeError(f"{name}: got {type(x).__name__}; it takes {wanted}")
    return framework


def move(x: T, device: _types.device | str | Any) -> T:
    """A copy of the tensor `x`, of the same library, on `device` and in foldspar's memory. Gradients pass."""
    framework = _framework("move", x)
    if isinstance(x, Tensor):
        return cast(T, x.to(str(device), copy=True))
    if framework == "torch":
        return _move_torch(x, str(device))
    return convert(briefly(x, str(device), copy=True), framework)


def _move_torch(x: Any, device: str) -> Any:
    moved = convert(briefly(x.detach().resolve_conj(), device, copy=True), "torch")
    setattr(moved.untyped_storage(), _ADDRESS, moved.untyped_storage().data_ptr())
    return moved.copy_(x) if x.requires_grad else moved


def adopt(x: T) -> T:
    """Moves the bytes of a PyTorch tensor, or of a module's parameters and buffers, to foldspar's allocator.

    It returns `x`. Every object keeps its identity, and views, optimisers and autograd go on working, but the
    storage can no longer be resized. A tensor of any other library cannot change, so the result is a new one.
    """
    if framework_of(x) != "torch":
        _framework("adopt", x)
        return move(x, "cpu")
    import torch

    if not isinstance(x, torch.nn.Module | torch.Tensor):
        raise TypeError(f"adopt: got {type(x).__name__}; it takes a tensor or a module")
    if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        raise RuntimeError(f"adopt: PyTorch {torch.__version__} cannot re-home a storage; use `move`")
    users: dict[Any, int] = {}
    for tensor in [*x.parameters(), *x.buffers()] if isinstance(x, torch.nn.Module) else [x]:
        _check(tensor)
        users[tensor.untyped_storage()] = users.get(tensor.untyped_storage(), 0) + 1
    for storage, count in users.items():
        if storage.nbytes() and getattr(storage, _ADDRESS, None) != storage.data_ptr():
            _rehome(storage, count)
    return x


def _check(tensor: Any) -> None:
    import torch

    if tensor.layout != torch.strided or not tensor.is_cpu:
        raise RuntimeError(f"adopt: got a {tensor.layout} tensor on {tensor.device}; it takes dense CPU ones")
    if tensor.is_shared():
        raise RuntimeError("adopt: a tensor is in memory that other processes share; clone it first")


def _rehome(storage: Any, users: int) -> None:
    import torch

    # `numpy()` makes a storage fixed, and its array holds the storage through a tensor of its own.
    has_other_users = torch._C._storage_Use_Count(storage._cdata) > users + 1
    may_be_pointed_at = hasattr(storage, LENT) or (has_other_users and not storage.resizable())
    content = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    other = convert(briefly(content, copy=True), "torch").untyped_storage()
    storage._swap_data_ptr_(other)
    setattr(storage, _ADDRESS, storage.data_ptr())
    if may_be_pointed_at:
        setattr(storage, _EARLIER, other)
