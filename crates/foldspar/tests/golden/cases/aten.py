"""A few calls of each overload in the operator table, captured from PyTorch's own small samples.

Each call is followed by a write to its result, which shows whether that aliases an input. `ATEN_SAMPLES=30`
records many more, for a check that is too large to keep. PyTorch's samples need `expecttest`.
"""

import contextlib
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from aten_samples import samples
from programs import Program, named, operator, plain, size, tensors
from recorder import recorded
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

TABLE = Path(__file__).parents[3] / "src" / "aten" / "table"
SAMPLES = int(os.environ.get("ATEN_SAMPLES", "3"))
MAX_ELEMENTS = 20 * SAMPLES
DTYPES = {torch.float32, torch.float64, torch.complex64, torch.int64, torch.int32, torch.uint8, torch.bool}
# PyTorch leaves open which of several equal elements these report.
PICKS_AMONG_TIES = re.compile(r"topk|kthvalue|mode|(nan)?median\.dim|(arg)?sort$")

Arguments = dict[str, Any]


def rows(file: Path) -> list[str]:
    return [
        name for row in re.findall(r'^    "([\w. ]+)"\s+\(', file.read_text(), re.M) for name in row.split()
    ]


listed = {name for file in TABLE.rglob("*.rs") for name in rows(file)}
reading = {name for file in ("reading.rs", "linalg/mod.rs", "statistics.rs") for name in rows(TABLE / file)}
found: dict[str, list[Arguments]] = defaultdict(list)


def name_of(op: Any) -> str:
    return str(op).removeprefix("aten.").removesuffix(".default")


def is_derived(name: str) -> bool:
    return name not in listed and re.sub(r"(_copy|_)(\.|$)", r"\2", name, count=1) in listed


def fresh(arguments: Arguments) -> Arguments:
    """Row-major copies, with short numbers."""

    def copy(x: Tensor) -> Tensor:
        x = x.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
        return x.round(decimals=2) if x.is_floating_point() else x

    copies: Arguments = tree_map_only(Tensor, copy, arguments)
    # The results of attention must stay those of its inputs.
    saved = ("out", "logsumexp") if "logsumexp" in arguments else ()
    return copies | {name: arguments[name].contiguous() for name in saved}


class Capture(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arguments = name_of(func), named(func, args, kwargs or {})
        inputs = list(tensors(arguments))
        is_small = len(inputs) < 9 and sum(x.numel() for x in inputs) <= MAX_ELEMENTS
        is_plain = all(x.dtype in DTYPES and x.layout == torch.strided and x.is_cpu for x in inputs)
        if is_small and is_plain and (name in listed or is_derived(name)) and len(found[name]) < 20 * SAMPLES:
            found[name].append(fresh(arguments))
        return func(*args, **(kwargs or {}))


def capture(info: Any, dtype: torch.dtype) -> None:
    """Inference mode shows composite operators whole, and the usual mode shows their parts."""
    for _, sample in zip(range(8 * SAMPLES), info.sample_inputs("cpu", dtype), strict=False):
        if sum(x.numel() for x in tensors([sample.input, sample.args])) > MAX_ELEMENTS:
            continue
        for variant, is_whole in (info.op, True), (info.op, False), (info.inplace_variant, True):
            with contextlib.suppress(Exception), torch.inference_mode(is_whole), Capture():
                variant(sample.input, *sample.args, **sample.kwargs)


def traits(value: Any) -> Iterator[Any]:
    """What sets an argument apart from others in its place."""
    if isinstance(value, Tensor):
        yield from (value.dtype, "several" if value.numel() > 2 else ("few", value.dim(), value.numel()))
    elif isinstance(value, list | tuple):
        yield min(len(value), 2)
        for item in value:
            yield from traits(item)
    else:
        yield ("number", max(-1, min(value, 2)) // 1) if type(value) in (int, float) else str(value)


def varied(candidates: list[Arguments]) -> Iterator[Arguments]:
    """Each next call is the one that has the most new traits. Real data counts for more."""
    left = [({(key, trait) for key, value in c.items() for trait in traits(value)}, c) for c in candidates]
    seen: set[Any] = set()
    while left:
        gains = [sum(3 if trait == "several" else 1 for _, trait in own - seen) for own, _ in left]
        own, arguments = left.pop(gains.index(max(gains)))
        seen |= own
        yield arguments


def outcome(name: str, arguments: Arguments, seed: int) -> Any:
    torch.manual_seed(seed)
    return str(plain(operator(name)(**fresh(arguments)), Tensor.tolist))


def excuse(name: str, want: Any) -> None:
    """Drops from `want` what PyTorch does not promise."""
    if "embedding_bag" in name:
        want[1:] = ["anything"] * 3
    elif name in ("_linalg_det", "_linalg_slogdet", "_linalg_solve_ex"):
        factors = 2 if name == "_linalg_slogdet" else 1
        want[factors : factors + 2] = ["anything"] * 2
    elif name in ("linalg_svd", "svd"):
        want[0] = want[2] = "anything"
    elif name == "linalg_eigh":
        want[1] = "anything"
    elif name == "einsum":
        want["strided"] = True


def counts_a_mask(arguments: Arguments) -> bool:
    """Whether an index holds a mask, other than one alone under which values are put."""
    indices = list(tensors(arguments.get("indices")))
    is_put = "values" in arguments and len(indices) == 1
    return not is_put and any(index.dtype == torch.bool for index in indices)


def record(name: str, arguments: Arguments) -> dict[str, Any]:
    is_fixed = "empty" not in name and len({outcome(name, arguments, seed) for seed in range(12)}) == 1
    arguments = fresh(arguments)
    program = Program(name, list(tensors(arguments)))
    result = program.call(name, **arguments)
    program.expect(result, values=is_fixed)
    excuse(name, program.case["calls"][0]["want"])
    first = next(tensors(result), None)
    # A random in-place result is overwritten too, so that the input ends up known.
    if first is not None and (not is_fixed or not operator(name)._schema.is_mutable):
        with contextlib.suppress(RuntimeError):
            if all(stride or size < 2 for size, stride in zip(first.shape, first.stride(), strict=True)):
                program.call("fill_.Scalar", first, 1)
    if name.removesuffix("_") in reading or counts_a_mask(arguments):
        program.case["reads_values"] = True
    return program.finish()


def is_refused(name: str, arguments: Arguments) -> bool:
    """Calls that PyTorch takes and the table answers with an error, at least when compiled."""
    first = next(tensors(arguments), torch.empty(0))
    match name:
        case "avg_pool1d" | "avg_pool2d" | "avg_pool3d":
            return not first.is_floating_point()
        case "batch_norm":
            return first.dim() < 2
        case "gather":
            return arguments["index"].dtype == torch.uint8
        case "matrix_power" | "linalg_matrix_power":
            return arguments["n"] < 0
        case "linalg_norm" | "linalg_matrix_norm":
            is_matrix = "matrix" in name or len(arguments.get("dim") or first.shape) == 2
            return is_matrix and arguments.get("ord") in (2, -2)
        case "linalg_norm.ord_str" | "linalg_matrix_norm.str_ord":
            return arguments.get("ord") == "nuc"
        case "tensordot":
            pairs = zip(arguments["dims_self"], arguments["dims_other"], strict=True)
            return any(first.shape[a] != arguments["other"].shape[b] for a, b in pairs)
    return False


def cases(name: str) -> Iterator[dict[str, Any]]:
    for arguments in varied([arguments for arguments in found[name] if not is_refused(name, arguments)]):
        values = arguments.get("self")
        if PICKS_AMONG_TIES.match(name) and values is not None and values.unique().numel() < values.numel():
            continue
        # Some samples are of calls that fail, and some stop being valid once their numbers are rounded.
        with contextlib.suppress(RuntimeError, IndexError, TypeError, ValueError):
            if size(case := record(name, arguments)) < 400 * SAMPLES:
                yield case


warnings.simplefilter("ignore")
torch.set_num_threads(1)
packets = {name.partition(".")[0].strip("_") for name in listed}
for info in op_db:
    if any(
        re.search(rf"(^|_){re.escape(info.name.rpartition('.')[2].strip('_'))}", name) for name in packets
    ):
        for dtype in torch.float32, torch.int64, torch.bool:
            if info.supports_dtype(dtype, "cpu"):
                capture(info, dtype)

by_hand = [record(name, named(operator(name), args, kwargs)) for name, args, kwargs in samples]
recorded += by_hand
for name in sorted(found):
    recorded += [
        case for _, case in zip(range(SAMPLES if name in listed else SAMPLES // 3), cases(name), strict=False)
    ]

if untested := listed - {case["name"] for case in recorded}:
    raise SystemExit(f"add samples of {sorted(untested)} to aten_samples.py")

known = [
    f"{s.name[6:]}.{s.overload_name}" for s in torch._C._jit_get_all_schemas() if s.name.startswith("aten::")
]
core = {name.rstrip(".") for name in known if torch.Tag.core in operator(name).tags}
recorded.append({"name": "Core ATen", "operators": sorted(core)})
schemas = {name: [a.name for a in operator(name)._schema.arguments] for name in sorted(listed)}
recorded.append({"name": "schemas", "parameters": {name: " ".join(names) for name, names in schemas.items()}})
