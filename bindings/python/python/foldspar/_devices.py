"""The devices that this machine has."""

from __future__ import annotations

from . import _native, _types

__all__ = ["devices", "find_device", "synchronize"]


def devices() -> list[_types.device]:
    """The CPU, and then the others, the best of each kind first."""
    return [_types.device(name) for name in _native.device_names()]


def find_device(name: _types.Place) -> _types.device:
    """The device called `name`, ready for use. "auto" is the best GPU that is hardware, or the CPU."""
    return _types.device(_native.find_device(name))


def synchronize(device: _types.Place | None = None) -> None:
    """Waits for the work that is queued on `device`, or on any. It is for timing: a read waits by itself."""
    _native.synchronize(device)
