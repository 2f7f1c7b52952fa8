"""PyTorch's operators under their own names, as in `foldspar.ops.aten.add.Tensor(x, y)`."""

from collections.abc import Iterable
from typing import Any

from ._native import Operator, operator_names

__all__ = ["aten"]


class Packet:
    """An operator. Its attributes are its overloads, and a call chooses among them."""

    def __init__(self, name: str) -> None:
        self._operator = Operator(name)

    def overloads(self) -> list[str]:
        """The names of the overloads."""
        return self._operator.overloads()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._operator(*args, **kwargs)

    def __getattr__(self, overload: str) -> Operator:
        if overload.startswith("_"):
            raise AttributeError(overload)
        operator = self.__dict__[overload] = Operator(self._operator.__name__, overload)
        return operator

    def __dir__(self) -> Iterable[str]:
        return self.overloads()

    def __repr__(self) -> str:
        return repr(self._operator)


class Namespace:
    """All the operators. One that foldspar lacks is an AttributeError."""

    def __getattr__(self, name: str) -> Packet:
        packet = self.__dict__[name] = Packet(name)
        return packet

    def __dir__(self) -> Iterable[str]:
        return operator_names("aten")


aten = Namespace()
