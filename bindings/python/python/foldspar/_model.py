"""Programs that `torch.export.save` wrote."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from . import _native, _types
from ._creation import tensor
from ._exchange import convert, framework_of, from_dlpack
from ._native import Tensor


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What is nested in `value`, under the names that an export gives."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}_{key}", item)
    else:
        yield name, value


def _is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def _input(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not _is_tensor(value):
        return tensor(value, device="cpu")
    return from_dlpack(value.detach().resolve_conj() if framework_of(value) == "torch" else value)


class Model:
    """An exported program with its weights. Many threads may call it at once. `load` makes one."""

    def __init__(self, native: _native.Model, device: _types.device) -> None:
        self._native = native
        self.device = device
        """Where the weights are, and where it runs."""
        self.input_names = tuple(native.input_names())
        """The graph's names for the inputs, in the order of a call by position."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The output, or a tuple of several, as tensors of the first input's library.

        Inputs on the CPU are copied to the model's device. If all are on the CPU, so are the outputs.
        """
        named = [leaf for name, value in kwargs.items() for leaf in _leaves(name, value)]
        inputs = self._by_position([value for _, value in _leaves("", args)], len(named)) + named
        frameworks = (framework_of(value) for _, value in inputs if _is_tensor(value))
        framework = next(frameworks, None) or "foldspar"
        results = self._native.run([(name, _input(value)) for name, value in inputs])
        outputs = tuple(convert(result, framework) for result in results)
        return outputs[0] if len(outputs) == 1 else outputs

    def _by_position(self, values: list[Any], named: int) -> list[tuple[str, Any]]:
        if len(values) + named > len(self.input_names) or not all(
            _is_tensor(v) or type(v) is int for v in values
        ):
            rule = f"it takes tensors for ({', '.join(self.input_names)}), and nothing that the export fixed"
            raise TypeError(f"run: got ({', '.join(type(value).__name__ for value in values)}); {rule}")
        return list(zip(self.input_names, values, strict=False))

    def __repr__(self) -> str:
        return self._native.summary()
