"""Sends any library's tensors between threads, processes and machines.

>>> first, second = Group.in_process(2)
>>> first.send(torch.ones(3), dst=1)
>>> second.recv(src=0, framework="numpy")
array([1., 1., 1.], dtype=float32)

A peer that is gone raises `ConnectionError`, and a wait that lasts too long `TimeoutError`.
"""

from __future__ import annotations

import atexit
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any, Generic, Literal, Self, TypeVar, cast

from . import cuda
from ._exchange import Framework, check_framework, convert, framework_of, from_dlpack
from ._native import Member, Tensor, Transfer, borrow

__all__ = ["Group", "Request", "has_mpi", "is_shared", "share"]

T = TypeVar("T")

_TIMEOUT = 300.0
_open: weakref.WeakSet[Group] = weakref.WeakSet()


def has_mpi() -> bool:
    """Whether the package was built with the Cargo feature `mpi`."""
    return hasattr(Member, "mpi")


def share(x: T) -> T:
    """The tensor `x`, of the same library, in memory that other processes can map: a copy, if it was not.

    A local group sends it and its views with no copy, and all sides then see each other's writes.
    """
    return _like(x, _source("share", x)._shared())


def is_shared(x: Any) -> bool:
    """Whether the tensor `x` is in memory that `share` has made, here or in the process that sent it."""
    return _source("is_shared", x).is_shared()


def _number(name: str, value: int, limit: int = 1 << 32) -> int:
    if not 0 <= operator.index(value) < limit:
        raise ValueError(f"{name}: got {value}; it must be 0 to {limit - 1}")
    return value


def _like(model: T, x: Tensor) -> T:
    return cast(T, convert(x, framework_of(model) or "foldspar"))


def _from_torch(x: Any, copy: bool | None) -> Tensor:
    if x.is_cpu and not (x.is_conj() or x.is_neg()):
        # The protocol's way takes 3 µs more, which is most of a small message's time.
        return borrow(sys.modules["torch"].utils.dlpack.to_dlpack(x), False, copy)
    return from_dlpack(x.detach() if copy is False else x.detach().resolve_conj(), copy=copy)


def _source(name: str, x: Any) -> Tensor:
    """The values of `x`, in its memory if they are there."""
    if isinstance(x, Tensor):
        return x
    framework = framework_of(x)
    if framework == "torch" and hasattr(x, "__dlpack__"):
        return _from_torch(x, None)
    if framework == "tensorflow" and hasattr(x, "read_value"):
        x = x.read_value()
    elif framework == "numpy" and not hasattr(x, "__dlpack__"):
        x = sys.modules["numpy"].asarray(x)
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"{name}: got {type(x).__name__}; it takes a tensor, which has `__dlpack__`")
    return from_dlpack(x)


def _target(name: str, x: Any) -> Tensor | None:
    """`x` as a tensor whose writes reach it, unless it cannot change."""
    if isinstance(x, Tensor):
        return x
    if framework_of(x) == "torch" and hasattr(x, "__dlpack__"):
        return _from_torch(x, False)
    tensor = _source(name, x)
    return None if tensor._is_read_only() or not hasattr(x, "__dlpack__") else from_dlpack(x, copy=False)


def _out(name: str, out: Any) -> Tensor:
    if (target := _target(name, out)) is None:
        cure = "leave `out` out, and name its library as `framework`"
        raise TypeError(f"{name}: got a {type(out).__name__} that cannot be written to; {cure}")
    return target


def _written(x: T, target: Tensor) -> T:
    """`x`, once its library can see what has been written through `target`."""
    if x is not target:
        if target.is_cuda:
            cuda.current_stream(target.device).synchronize()
        if framework_of(x) == "torch":
            sys.modules["torch"].autograd.graph.increment_version(x)
    return x


class Request(Generic[T]):
    """A transfer that has started. If it is dropped, a send goes on and a receive leaves its message."""

    def __init__(self, transfer: Transfer, timeout: float, finish: Callable[[Any], T]) -> None:
        self._transfer, self._timeout, self._finish = transfer, timeout, finish
        self._outcome: tuple[T] | BaseException | None = None

    def is_completed(self) -> bool:
        """Whether the transfer has ended, well or not. It moves messages, but does not wait."""
        if self._outcome is None and self._transfer.is_completed():
            self._settle(self._timeout)
        return self._outcome is not None

    def wait(self, timeout: float | None = None) -> T:
        """What the blocking call would return. A timeout ends the request, as any other error does."""
        if self._outcome is None:
            self._settle(self._timeout if timeout is None else timeout)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        assert self._outcome
        return self._outcome[0]

    def _settle(self, timeout: float) -> None:
        try:
            self._outcome = (self._finish(self._transfer.wait(timeout)),)
        except (OSError, RuntimeError, MemoryError) as error:
            self._outcome = error


class Group:
    """One member of a set of threads or processes that exchange tensors.

    A message carries its shape and dtype, and is matched by its sender and a tag. Those with one sender and
    tag arrive in order. Timeouts are in seconds; a call's own overrides the group's `timeout`.
    """

    def __init__(self, member: Member, timeout: float) -> None:
        """Use `local`, `mpi` or `in_process`."""
        self._member, self.timeout = member, timeout
        self.rank, self.size = member.place()
        _open.add(self)

    @classmethod
    def in_process(cls, size: int, *, timeout: float = _TIMEOUT) -> list[Self]:
        """All `size` members of a group within this process."""
        return [cls(member, timeout) for member in Member.in_process(_number("size", size))]

    @classmethod
    def local(cls, name: str, rank: int, size: int, *, timeout: float = _TIMEOUT) -> Self:
        """Joins the `size` processes of this user and machine that give the same `name`. It needs Linux."""
        return cls(Member.local(name, _number("rank", rank), _number("size", size), timeout), timeout)

    @classmethod
    def mpi(cls, *, timeout: float = _TIMEOUT) -> Self:
        """Joins the processes that `mpirun` started with this one."""
        if not has_mpi():
            cure = 'install it with MATURIN_PEP517_ARGS="--features mpi"'
            raise RuntimeError(f"Group.mpi: this build of foldspar has no MPI; {cure}")
        return cls(Member.mpi(timeout), timeout)

    def close(self) -> None:
        """Finishes this member's sends and leaves, once its requests have ended."""
        self._member.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Group(rank={self.rank}, size={self.size})"

    def _patience(self, timeout: float | None) -> float:
        return self.timeout if timeout is None else timeout

    def _address(self, name: str, rank: int, tag: int) -> tuple[int, int]:
        return _number(name, rank, self.size), _number("tag", tag)

    def send(self, x: Any, dst: int, tag: int = 0, *, timeout: float | None = None) -> None:
        """Sends the values of `x`, which is any library's tensor. Gradients do not pass."""
        self._member.send(_source("send", x), *self._address("dst", dst, tag), self._patience(timeout))

    def recv(
        self,
        src: int,
        tag: int = 0,
        *,
        out: Any = None,
        framework: Framework = "foldspar",
        timeout: float | None = None,
    ) -> Any:
        """The next message with `tag` from rank `src`: a new tensor of `framework`, or else `out`, filled.

        If `out` has another shape or dtype it is unchanged, and the message is used up.
        """
        address = self._address("src", src, tag)
        if out is None:
            check_framework("recv", framework)
            return convert(self._member.recv(*address, self._patience(timeout)), framework)
        target = _out("recv", out)
        self._member.recv_into(target, *address, self._patience(timeout))
        return _written(out, target)

    def isend(self, x: Any, dst: int, tag: int = 0) -> Request[None]:
        """Starts a `send`. Another library's tensor must not change until the request has ended."""
        transfer = self._member.isend(_source("isend", x), *self._address("dst", dst, tag))
        return Request(transfer, self.timeout, lambda _: None)

    def irecv(
        self, src: int, tag: int = 0, *, out: Any = None, framework: Framework = "foldspar"
    ) -> Request[Any]:
        """Starts a `recv`."""
        check_framework("irecv", framework)
        target = None if out is None else _out("irecv", out)
        transfer = self._member.irecv(target, *self._address("src", src, tag))
        if target is None:
            return Request(transfer, self.timeout, lambda x: convert(x, framework))
        return Request(transfer, self.timeout, lambda _: _written(out, target))

    def barrier(self, *, timeout: float | None = None) -> None:
        """Returns when every member has called it."""
        self._member.barrier(self._patience(timeout))

    def broadcast(self, x: T, src: int, *, timeout: float | None = None) -> T:
        """`x`, overwritten with that of rank `src`. For a tensor that cannot change, it is a new one."""
        src, timeout = _number("src", src), self._patience(timeout)
        return _updated("broadcast", x, lambda target: self._member.broadcast(target, src, timeout))

    def all_reduce(
        self,
        x: T,
        op: Literal["sum", "avg", "product", "min", "max"] = "sum",
        *,
        timeout: float | None = None,
    ) -> T:
        """`x`, overwritten with the members' tensors combined. If it cannot change, it is a new one."""
        timeout = self._patience(timeout)
        return _updated("all_reduce", x, lambda target: self._member.all_reduce(target, op, timeout))

    def all_gather(self, x: T, *, timeout: float | None = None) -> list[T]:
        """Every member's `x`, on the CPU, as tensors of this one's library. Their shapes may differ."""
        parts = self._member.all_gather(_source("all_gather", x), self._patience(timeout))
        return [_like(x, part) for part in parts]


def _updated(name: str, x: T, write: Callable[[Tensor], None]) -> T:
    if (target := _target(name, x)) is not None:
        write(target)
        return _written(x, target)
    copy = _source(name, x).clone()
    write(copy)
    return _like(x, copy)


@atexit.register
def _close_all() -> None:
    """Python need not free its globals, and a send that is under way would be lost."""
    for group in list(_open):
        group.close()
