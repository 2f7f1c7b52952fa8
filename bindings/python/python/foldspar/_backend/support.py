"""Decides who runs each node of a graph."""

from __future__ import annotations

import enum
import functools
import operator
import warnings
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from .._native import has_operator
from .serialise import ARITHMETIC, DTYPES, can_write, named_arguments

_PYTORCHS_OWN = (
    # LAPACK is far quicker.
    "linalg_cholesky",
    "linalg_lstsq",
    "linalg_pinv",
    "linalg_qr",
    "cholesky",
    # Their results depend on where PyTorch put a tensor, or are read by PyTorch's own backward operators.
    "as_strided",
    "empty_strided",
    "new_empty_strided",
    "sym_st",
    "sym_is",
    "resize",
    "_embedding_bag",
)

_reported: set[str] = set()


class Runner(enum.Enum):
    FOLDSPAR = enum.auto()
    PYTORCH = enum.auto()
    # A view, or arithmetic on sizes. It costs nothing, so it is repeated wherever it is needed.
    EITHER = enum.auto()


@functools.cache
def has_overload(op: Any) -> bool:
    is_aten = isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"
    return is_aten and has_operator(str(op), [argument.name for argument in op._schema.arguments])


def report(what: str) -> None:
    """Warns, once in the process, that PyTorch runs `what`."""
    if what not in _reported:
        _reported.add(what)
        warnings.warn(f"foldspar leaves {what} to PyTorch", stacklevel=2)


def _is_plain(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        is_dense = value.layout == torch.strided and value.device.type == "cpu" and value.dtype in DTYPES
        return is_dense and not (value.is_conj() or value.is_neg() or free_unbacked_symbols(value))
    is_symbol = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return not free_unbacked_symbols(value) if is_symbol else value is None or isinstance(value, int | float)


def _has_plain_values(node: Node) -> bool:
    nodes = [node, *node.all_input_nodes]
    return all("val" in n.meta and all(map(_is_plain, tree_leaves(n.meta["val"]))) for n in nodes)


def runner(node: Node) -> Runner:
    """Who runs `node`, which is not a `getitem`."""
    op = node.target
    if node.op != "call_function":
        return Runner.PYTORCH
    if not isinstance(op, torch._ops.OperatorBase):
        return Runner.EITHER if op in ARITHMETIC and _has_plain_values(node) else Runner.PYTORCH
    # PyTorch draws the random numbers, so that its seed holds.
    if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()) and not _is_attention(op):
        return Runner.PYTORCH
    if not has_overload(op) or op._schema.is_mutable or op.__name__.startswith(_PYTORCHS_OWN):
        report(str(op))
    elif not _has_plain_values(node) or not all(map(can_write, named_arguments(node).values())):
        report(f"{op}, for some devices, types or sizes,")
    elif op.is_view or not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(node.meta["val"])):
        return Runner.EITHER if op.is_view or op.__name__.startswith("sym_") else Runner.PYTORCH
    else:
        return Runner.FOLDSPAR
    return Runner.PYTORCH


def _is_attention(op: Any) -> bool:
    """It is tagged as random, but takes no dropout on the CPU."""
    return op is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


def is_item(node: Node) -> bool:
    """Whether `node` takes one result of another."""
    return node.target is operator.getitem
