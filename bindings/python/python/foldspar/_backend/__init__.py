"""The backend of `torch.compile(model, backend="foldspar")`.

AOTAutograd turns a captured function into graphs of pure ATen operators, forward and backward. `support`
says which nodes foldspar can run, `partition` groups them into segments, and `segment` runs each as a plan.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from .._native import find_device
from .partition import partition
from .support import has_overload
from .weights import is_aligned

aten = torch.ops.aten


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own definitions of the operators that the table lacks."""
    more = [aten.native_batch_norm_backward, aten.nll_loss2d_forward, aten._adaptive_avg_pool2d_backward]
    table = dict(core_aten_decompositions().items()) | get_decompositions(more)
    return {op: rule for op, rule in table.items() if not has_overload(op)}


def _compile(device: str, module: GraphModule, _inputs: Sequence[object], weights: Sequence[int] = ()) -> Any:
    return make_boxed_func(partition(module, weights, device).forward)


def _compile_for_inference(device: str, in_place: bool, module: GraphModule, inputs: Sequence[object]) -> Any:
    """`in_place` says that foldspar reads the inputs where they are."""

    def is_worth_keeping(weight: Node) -> bool:
        # Nothing is derived from an embedding table, so it need not be watched for changes.
        is_table = all(user.target is aten.embedding.default for user in weight.users)
        return not free_symbols(weight.meta["val"]) and not (is_table and in_place)

    # In training the weights change at each step, so work on them is not worth keeping.
    metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    placeholders = module.graph.find_nodes(op="placeholder")
    static = metadata.static_input_indices if metadata else ()
    return _compile(device, module, inputs, [at for at in static if is_worth_keeping(placeholders[at])])


def backend(
    module: GraphModule,
    example_inputs: Sequence[object],
    *,
    options: Mapping[str, Any] | None = None,
    **_others: object,
) -> Any:
    """Compiles a graph that TorchDynamo captured. The one option is "device", and `mode` has no effect."""
    if unknown := set(options or ()) - {"device"}:
        raise RuntimeError(f"foldspar: got the options {sorted(unknown)}; it takes only 'device'")
    device = find_device((options or {}).get("device", "cpu"))
    in_place = device == "cpu" and all(map(is_aligned, example_inputs))
    compiler = aot_autograd(
        fw_compiler=functools.partial(_compile, device),
        inference_compiler=functools.partial(_compile_for_inference, device, in_place),
        decompositions=_decompositions(),
    )
    return compiler(module, example_inputs)
