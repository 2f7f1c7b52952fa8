"""What holds for the whole process."""

from operator import index
from typing import Any, Literal

from . import _native, _types
from ._native import get_default_dtype, get_num_threads, set_default_dtype

__all__ = [
    "get_default_device",
    "get_default_dtype",
    "get_num_threads",
    "set_default_device",
    "set_default_dtype",
    "set_num_threads",
    "set_printoptions",
]

_DEFAULT = {"precision": 4, "threshold": 1000, "edge_items": 3, "line_width": 80}
_PROFILES = {
    "default": _DEFAULT,
    "short": _DEFAULT | {"precision": 2, "edge_items": 2},
    "full": _DEFAULT | {"threshold": 2**63},
}
_printing: dict[str, Any] = dict(_DEFAULT)


def get_default_device() -> _types.device:
    """Where `tensor`, `zeros`, `rand` and the like put a tensor if they are not told."""
    return _types.device(_native.default_device_name())


def set_default_device(device: _types.Place | None) -> None:
    """Sets what `get_default_device` gives. None is the CPU."""
    _native.set_default_device("cpu" if device is None else device)


def set_num_threads(threads: int) -> None:
    """Sets how many threads a kernel may use, the caller's included."""
    if index(threads) < 1:
        raise RuntimeError(f"set_num_threads: got {threads}; it must be 1 or more")
    _native.set_num_threads(threads)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: Literal["default", "short", "full"] | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors are printed, as in PyTorch."""
    given = zip(_DEFAULT, (precision, threshold, edgeitems, linewidth), strict=True)
    options = _printing | _PROFILES.get(profile or "", {})
    options |= {name: int(min(value, 2**63)) for name, value in given if value is not None}
    _native.set_print_options(**options, sci_mode=sci_mode)
    _printing.update(options)
