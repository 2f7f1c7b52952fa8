"""Runs PyTorch's OpInfo samples through `foldspar.ops.aten`, and rewrites the results in docs/operators.md.

Each ATen call that a sample makes, whole or decomposed, is repeated in foldspar if the table has it. With
names as arguments it runs only those OpInfos, and prints what differs.
"""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
import torch
from compare import Call, Tolerance, isolated
from differences import DIFFERENCES
from nests import leaves, mapped
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import SEED
from torch.utils._python_dispatch import TorchDispatchMode

import foldspar

PAGE = Path(__file__).resolve().parents[3] / "docs" / "operators.md"
MARK = "<!-- The rest is written by bindings/python/tools/opinfo.py. -->"
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.complex64]
DTYPES += [torch.int64, torch.int32, torch.uint8, torch.bool]
MAX_RANK = 64
KNOWN_DTYPES = {*DTYPES, torch.complex128, torch.int8, torch.int16}


@functools.cache
def is_in_table(op: Any) -> bool:
    packet, _, overload = op.__name__.partition(".")
    return op.namespace == "aten" and hasattr(getattr(foldspar.ops.aten, packet, None), overload)


def is_plain(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        is_dense = value.layout == torch.strided and not value.is_nested and value.dim() <= MAX_RANK
        return is_dense and value.is_cpu and value.dtype in KNOWN_DTYPES
    if isinstance(value, torch.dtype):
        return value in KNOWN_DTYPES
    return not isinstance(value, torch.Generator | torch.layout) or value == torch.strided


class Capture(TorchDispatchMode):
    """Notes the outermost calls that the table has. In inference mode, composite operators arrive whole."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_in_table(op) and all(map(is_plain, leaves((args, kwargs)))):
            with torch.inference_mode(False):
                self.calls.append((op, *mapped(torch.Tensor, isolated, (args, kwargs))))
        else:
            with self:
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        return op(*args, **kwargs)


def tolerance(info: Any, dtype: torch.dtype) -> Tolerance:
    """The widest that PyTorch's own tests allow this operator on the CPU, beyond the default."""
    rtol = atol = 0.0
    for entry in info.decorators:
        applies = getattr(entry, "device_type", None) in (None, "cpu") and getattr(entry, "active_if", True)
        for decorator in getattr(entry, "decorators", [entry]) if applies else []:
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                rtol, atol = max(rtol, decorator.d[dtype].rtol), max(atol, decorator.d[dtype].atol)
            elif isinstance(decorator, precisionOverride) and dtype in decorator.d:
                atol = max(atol, decorator.d[dtype])
    return Tolerance(rtol, atol)


def samples(info: Any, dtype: torch.dtype | None) -> list[Any]:
    """Those of `dtype`, or for None those that are meant to fail. Doubles are differentiated."""
    if dtype is None:
        errors = seeded(lambda: info.error_inputs_func(info, "cpu")) if info.error_inputs_func else []
        return [error.sample_input for error in errors]
    requires_grad = info.supports_autograd and dtype == torch.float64
    return seeded(lambda: info.sample_inputs_func(info, "cpu", dtype, requires_grad))


def seeded(make: Callable[[], Iterable[Any]]) -> list[Any]:
    """Seeds before each item, as `sample_inputs` does. That also walks the stack, three times per sample."""

    def seed() -> None:
        for seed_with in torch.default_generator.manual_seed, random.seed, numpy.random.seed:
            seed_with(SEED)

    seed()
    items = []
    for item in make():
        items.append(item)
        seed()
    return items


def calls(info: Any, dtype: torch.dtype | None, limit: int | None, seed: int) -> Iterator[Call]:
    chosen, allowed = samples(info, dtype), tolerance(info, dtype or torch.float32)
    if limit is not None and len(chosen) > limit:
        chosen = random.Random(f"{seed} {info.name}").sample(chosen, limit)
    for sample in chosen:
        for variant in filter(None, [info.op, info.inplace_variant]):
            with contextlib.suppress(Exception), torch.inference_mode(), Capture() as capture:
                variant(sample.input, *sample.args, **sample.kwargs)
            yield from (Call(op, args, kwargs, allowed) for op, args, kwargs in capture.calls)


@dataclass
class Results:
    calls: Counter[str] = field(default_factory=Counter)
    checks: Counter[str] = field(default_factory=Counter)
    # For each listed difference, how many calls of each overload show it.
    listed: dict[str, Counter[str]] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)

    def add(self, call: Call) -> None:
        check, fault = call.compare()
        self.calls[call.name] += 1
        self.checks[check] += 1
        if fault is None:
            return
        reason = next((known.reason for known in DIFFERENCES if known.explains(call, fault)), None)
        if reason is None:
            self.unlisted.append(f"{call}: {fault}")
        else:
            self.listed.setdefault(reason, Counter())[call.name] += 1


def run(
    infos: Sequence[Any], dtypes: Sequence[torch.dtype | None], limit: int | None = None, seed: int = 0
) -> Results:
    """Compares at most `limit` samples for each of `infos` and `dtypes`."""
    results = Results()
    with warnings.catch_warnings(action="ignore"):
        for info in infos:
            for dtype in dtypes:
                if dtype is None or info.supports_dtype(dtype, "cpu"):
                    for call in calls(info, dtype, limit, seed):
                        results.add(call)
    return results


def report(results: Results) -> Iterator[str]:
    aten, total = foldspar.ops.aten, results.calls.total()
    differing = sum(results.listed.values(), Counter[str]())
    overloads = sum(len(getattr(aten, name).overloads()) for name in dir(aten))
    yield "## Agreement with PyTorch\n"
    version = torch.__version__.partition("+")[0]
    yield f"These are the ATen calls of PyTorch {version}'s OpInfo samples, in {len(DTYPES)} dtypes."
    yield "A call agrees if its values, shapes, dtypes and gradients are PyTorch's, within PyTorch's own"
    yield "tolerances, or if it raises the same exception. Gradients are compared in float64.\n"
    yield "| | count |\n|---|--:|"
    yield f"| overloads in the table, derived forms included | {overloads:,} |"
    yield f"| overloads that the samples reach | {len(results.calls):,} |"
    yield from (f"| calls compared by {check} | {count:,} |" for check, count in results.checks.most_common())
    yield f"| calls that agree | {total - differing.total():,} of {total:,} |"
    yield "\n### The calls that differ\n\n| reason | calls |\n|---|---|"
    for reason, counts in sorted(results.listed.items(), key=lambda item: -item[1].total()):
        yield f"| {reason} | {', '.join(f'`{name}` {count}' for name, count in sorted(counts.items()))} |"
    yield "\n### The table\n\nEach overload is followed by the number of its calls that agree.\n"
    yield "| operator | overloads |\n|---|---|"
    for base in sorted({name.removesuffix("_") if not name.endswith("__") else name for name in dir(aten)}):
        names = [
            f"{name}.{it}"
            for name in (base, f"{base}_")
            if hasattr(aten, name)
            for it in dir(getattr(aten, name))
        ]
        cells = (
            f"`{name.removesuffix('.default')}` {results.calls[name] - differing[name] or ''}".rstrip()
            for name in names
        )
        yield f"| `{base}` | {', '.join(cells)} |"


def main(names: list[str]) -> None:
    results = run([info for info in op_db if not names or info.name in names], [*DTYPES, None])
    if results.unlisted:
        raise SystemExit(
            "\n".join([*results.unlisted, f"{len(results.unlisted)} calls differ for no listed reason"])
        )
    if not names:
        PAGE.write_text(
            f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n\n" + "\n".join(report(results)) + "\n"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
