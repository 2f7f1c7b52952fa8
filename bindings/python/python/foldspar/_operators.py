"""The functions that are operators of the ATen table. Their stubs are generated."""

from types import SimpleNamespace

from . import _functions
from ._native import function as _function
from ._native import operator_names

_NAMESPACES = {name: SimpleNamespace() for name in ("fft", "linalg", "special")}

__all__ = list(_NAMESPACES)
globals().update(_NAMESPACES)

for _name in set(operator_names("function")) - set(_functions.__all__):
    _prefix, _, _rest = _name.partition("_")
    if _prefix in _NAMESPACES:
        setattr(_NAMESPACES[_prefix], _rest, _function(_name))
    else:
        globals()[_name] = _function(_name)
        __all__.append(_name)
