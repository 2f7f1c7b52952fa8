"""Writes a graph in the JSON of a `.pt2` file, which foldspar reads."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

# The codes of `torch/_export/serde/schema.py`.
_REAL = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.float, torch.double
DTYPES = {dtype: code for code, dtype in enumerate(_REAL, start=1)}
DTYPES |= {torch.complex64: 10, torch.complex128: 11, torch.bool: 12, torch.bfloat16: 13}
_CONSTANTS = {dtype: {"as_scalar_type": code} for dtype, code in DTYPES.items()} | {
    torch.contiguous_format: {"as_memory_format": 1},
    torch.channels_last: {"as_memory_format": 2},
    torch.channels_last_3d: {"as_memory_format": 3},
    torch.preserve_format: {"as_none": 1},
    torch.strided: {"as_layout": 7},
    torch.device("cpu"): {"as_device": 1},
    None: {"as_none": 1},
}

ARITHMETIC = {
    getattr(operator, name): f"_operator.{name}" for name in "add sub mul floordiv mod neg truediv".split()
}
ARITHMETIC |= {torch.sym_max: "torch.sym_max", torch.sym_min: "torch.sym_min"}


def named_arguments(node: Node) -> dict[str, Any]:
    if node.target in ARITHMETIC:
        return dict(zip("ab", node.args, strict=False))
    names = (parameter.name for parameter in node.target._schema.arguments)
    return dict(zip(names, node.args, strict=False)) | node.kwargs


def can_write(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(can_write, value))
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, Node | float | complex | str) or value in _CONSTANTS


def _tensor(name: str) -> dict[str, Any]:
    return {"as_tensor": {"name": name}}


def _argument(value: Any) -> dict[str, Any]:
    match value:
        case Node() if value.target is operator.getitem:
            return _tensor(f"{value.args[0].name}.{value.args[1]}")
        case Node():
            return _tensor(value.name)
        case list() | tuple():
            return {"as_optional_tensors": [_argument(item) for item in value]}
        case bool():
            return {"as_bool": value}
        case int():
            return {"as_int": value}
        case float():
            return {"as_float": repr(value)}
        case complex():
            return {"as_complex": {"real": repr(value.real), "imag": repr(value.imag)}}
        case str():
            return {"as_string": value}
    return _CONSTANTS[value]


def _call(target: str, arguments: dict[str, Any], outputs: list[str]) -> dict[str, Any]:
    inputs = [{"name": name, "arg": argument} for name, argument in arguments.items()]
    return {"target": target, "inputs": inputs, "outputs": [_tensor(name) for name in outputs]}


def _node(node: Node) -> dict[str, Any]:
    value = node.meta["val"]
    names = (
        [f"{node.name}.{at}" for at in range(len(value))] if isinstance(value, list | tuple) else [node.name]
    )
    arguments = {name: _argument(argument) for name, argument in named_arguments(node).items()}
    target = ARITHMETIC.get(node.target) or str(node.target)
    # Pooling is quicker if it need not say where each maximum is.
    if target.endswith("_with_indices.default") and all(user.args[1] == 0 for user in node.users):
        return _call(target.replace("_with_indices", ""), arguments, names[:1])
    return _call(target, arguments, names)


def _laid_out(node: Node, name: str) -> Iterator[dict[str, Any]]:
    """The calls that give `node` the order in memory that PyTorch counts on. They are free if it has it."""
    strides = [
        stride.node.hint if isinstance(stride, torch.SymInt) else stride
        for stride in node.meta["val"].stride()
    ]
    order = sorted(range(len(strides)), key=lambda dim: -strides[dim])
    inverse = sorted(range(len(order)), key=order.__getitem__)
    yield _call(
        "aten.permute.default", {"self": _argument(node), "dims": _argument(order)}, [f"{name} ordered"]
    )
    yield _call("aten.contiguous.default", {"self": _tensor(f"{name} ordered")}, [f"{name} dense"])
    yield _call(
        "aten.permute.default", {"self": _tensor(f"{name} dense"), "dims": _argument(inverse)}, [name]
    )


def serialise(graph: Graph) -> str:
    """`graph`, whose outputs are tensors."""
    calls = [
        node for node in graph.nodes if node.op == "call_function" and node.target is not operator.getitem
    ]
    outputs = {f"output {at}": node for at, node in enumerate(graph.output_node().args[0])}
    return json.dumps(
        {
            "inputs": [_argument(node) for node in graph.nodes if node.op == "placeholder"],
            "nodes": [
                *map(_node, calls),
                *(call for name, node in outputs.items() for call in _laid_out(node, name)),
            ],
            "outputs": [_tensor(name) for name in outputs],
            "tensor_values": {},
            "sym_int_values": {},
        }
    )
