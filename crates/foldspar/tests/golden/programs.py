"""Records programs of ATen calls, which the Rust tests replay through the operator table by name."""

import json
import math
from collections.abc import Iterator
from typing import Any

import torch
from recorder import encode, type_names
from torch import Tensor

FORMATS = {
    torch.contiguous_format: "contiguous",
    torch.channels_last: "channels_last",
    torch.channels_last_3d: "channels_last_3d",
}


def operator(name: str) -> Any:
    """The overload `name`, such as `add.Tensor` or `relu`."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors(item)


def named(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs


def compact(tensor: Tensor) -> list[Any]:
    """`[dtype, shape, values]`."""
    dtype, shape, values = encode(tensor).values()
    return [
        dtype,
        shape,
        [int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 1e9 else x for x in values],
    ]


def plain(value: Any, tensor: Any) -> Any:
    """`value` as JSON, with `tensor` applied to each tensor."""
    match value:
        case Tensor():
            return tensor(value)
        case list() | tuple():
            return [plain(item, tensor) for item in value]
        case torch.dtype():
            return {"dtype": type_names[value]}
        case torch.device():
            return {"device": str(value)}
        case torch.layout():
            return {"layout": str(value)}
        case torch.memory_format():
            return {"format": FORMATS[value]} if value in FORMATS else None
        case complex():
            return {"complex": [value.real, value.imag]}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


class Program:
    """Tensors are numbered: the inputs first, then the results of each call."""

    def __init__(self, name: str, inputs: list[Tensor]) -> None:
        self.inputs, self.values = inputs, list(inputs)
        self.case: dict[str, Any] = {"name": name, "inputs": [compact(x) for x in inputs], "calls": []}

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        op = operator(name)
        arguments = named(op, args, kwargs)
        result = op(*args, **kwargs)
        encoded = {key: plain(value, self.reference) for key, value in arguments.items()}
        self.case["calls"].append({"op": name, "args": encoded})
        self.values += tensors(result)
        return result

    def reference(self, tensor: Tensor) -> dict[str, int]:
        return {"t": next(at for at, value in enumerate(self.values) if value is tensor)}

    def expect(self, result: Any, *, values: bool = True) -> None:
        """Notes what the last call gave: its values, or only their types and shapes."""

        def describe(x: Tensor) -> dict[str, Any]:
            return {"is": compact(x)[: 3 if values else 2]} | ({} if x.is_contiguous() else {"strided": True})

        self.case["calls"][-1]["want"] = plain(result, describe)

    def finish(self) -> dict[str, Any]:
        """Notes the inputs that have changed."""
        now = [compact(x) for x in self.inputs]
        if after := {at: x for at, x in enumerate(now) if x != self.case["inputs"][at]}:
            self.case["after"] = after
        return self.case


def size(case: dict[str, Any]) -> int:
    return len(json.dumps(case, separators=(",", ":")))
