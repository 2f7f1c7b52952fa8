"""Whether operations are recorded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from types import GeneratorType
from typing import Any, TypeVar, cast

from .. import _native
from .._native import is_grad_enabled

F = TypeVar("F", bound=Callable[..., Any])


class Mode:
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
            with Mode(self._enabled):
                result = function(*args, **kwargs)
            return self._steps(result) if isinstance(result, GeneratorType) else result

        return cast(F, decorated)

    def _steps(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """`generator`, with the mode set only while it runs."""
        resume: Callable[[Any], Any] = generator.send
        reply = None
        while True:
            try:
                with Mode(self._enabled):
                    item = resume(reply)
            except StopIteration as stop:
                return stop.value
            try:
                resume, reply = generator.send, (yield item)
            except BaseException as error:
                resume, reply = generator.throw, error


def no_grad(function: Any = None) -> Any:
    """Turns recording off, in a `with` block or a decorated function."""
    return Mode(False) if function is None else Mode(False)(function)


def enable_grad(function: Any = None) -> Any:
    """Turns recording on, in a `with` block or a decorated function."""
    return Mode(True) if function is None else Mode(True)(function)


def inference_mode(mode: Any = True) -> Any:
    """The same as `no_grad`, unless `mode` is false."""
    return no_grad(mode) if callable(mode) else Mode(not mode)


class set_grad_enabled(Mode):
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
