"""The functions that are operators of the ATen table. Their stubs are generated."""

import sys
from types import ModuleType

from . import _functions, _types
from ._native import function as _function
from ._native import operator_names

_TOPICS = {"fft": "Fourier transforms.", "linalg": "Linear algebra.", "special": "Special functions."}
_NAMESPACES = {name: ModuleType(f"foldspar.{name}", topic) for name, topic in _TOPICS.items()}
sys.modules.update({module.__name__: module for module in _NAMESPACES.values()})
_NAMESPACES["linalg"].LinAlgError = _types.LinAlgError

__all__ = list(_NAMESPACES)
globals().update(_NAMESPACES)

for _name in set(operator_names("function")) - set(_functions.__all__):
    _prefix, _, _rest = _name.partition("_")
    if _prefix in _NAMESPACES:
        setattr(_NAMESPACES[_prefix], _rest, _function(_name))
    else:
        globals()[_name] = _function(_name)
        __all__.append(_name)
