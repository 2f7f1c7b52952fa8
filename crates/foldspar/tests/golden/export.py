"""Regenerates `models/`: tiny exported programs, with calls and PyTorch's answers to them.

`NAME.pt2` is as exported and `NAME.core.pt2` is decomposed. `NAME.safetensors` holds the calls, in order,
under `CALL.in.NAME` and `CALL.out.POSITION`.

Usage: export.py
"""

import io
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
import transformers.integrations.moe  # noqa: F401
from safetensors.torch import save_file
from torch import Tensor, nn
from torch._higher_order_ops import associative_scan, map, scan
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import ConstantArgument
from torch.export.pt2_archive._package import package_pt2
from torch.utils._pytree import tree_leaves

MODELS = Path(__file__).parent / "models"


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(4, 3), nn.Linear(3, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu())


class Weights(nn.Module):
    """Every way to hold a tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.strided = nn.Parameter(torch.arange(6.0).view(2, 3).t()[1:])
        self.tied = self.twin = nn.Parameter(torch.randn(2))
        self.half_ = nn.Parameter(torch.randn(2).half(), requires_grad=False)
        self.brain = nn.Parameter(torch.randn(2).bfloat16())
        self.nothing = nn.Parameter(torch.zeros(0, 2))
        self.mask = nn.Buffer(torch.tensor([True, False]))
        self.scale = nn.Buffer(torch.tensor(3), persistent=False)
        self.plain = torch.randn(2)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        y = (x * self.tied + self.twin) * self.scale + self.plain + torch.tensor([1.0, 2.0])
        return (
            self.strided,
            y.masked_fill(self.mask, -torch.inf),
            self.half_ * 2,
            self.brain + x,
            self.nothing,
        )


class Nested(nn.Module):
    def forward(self, pair: list[Tensor], flag: bool, count: int, *, extra: dict[str, Tensor]) -> Any:
        head, tail = (pair[0] * count).split(1)
        largest = (pair[1] + extra["bias"]).max(0)
        return {"parts": [head, tail], "none": None, "at": largest.indices, "rows": pair[0].shape[0]}


class Dynamic(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, int]:
        rows, width = x.shape
        halves = y.reshape(rows, y.shape[1] // 2, 2).sum(2)[:, : width - 1]
        return halves * (rows / 4), x.reshape(rows * width) + torch.sym_max(rows, 3) % 4, rows + 1


class Guarded(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x + 1 if x.shape[0] % 3 == 1 else x - 1


class Strided(nn.Module):
    """Its view is valid only with the channels innermost, and it takes an integer that varies."""

    def forward(self, image: Tensor, count: int) -> Tensor:
        return image.permute(0, 2, 3, 1).view(-1)[:count] * count


class Stateful(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.calls, self.history = nn.Buffer(torch.tensor(0)), nn.Buffer(torch.zeros(2, 2))

    def forward(self, x: Tensor) -> Tensor:
        self.calls.add_(1)
        self.history[1].add_(x[0])
        y = x + self.history
        y[:, 1:].mul_(2)
        x.mul_(2)
        return y * self.calls + x


class Modes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 2))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            frozen = self.weight * 2
        with torch.autocast("cpu", torch.bfloat16):
            low = F.linear(x, self.weight)
            with torch.autocast("cpu", enabled=False):
                high = x @ self.weight
        return frozen * self.weight + high, low


class Branches(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x: Tensor) -> Tensor:
        y = torch.cond(x.sum() > 0, lambda x: self.layer(x), lambda x: x.cos(), (x * 2,))
        return torch.cond(x.shape[0] > 3, lambda y: y + 1, lambda y: y - 1, (y,)) * x


class Loops(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        start = (torch.zeros((), dtype=torch.int64), x)
        return torch.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, y * 2 + x), start)[1]


class Values(nn.Module):
    def forward(self, x: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y = x * 2 + 1
        n = count.item()
        torch._check(n >= 1)
        return y[y > 1].exp() * 2, torch.ones(n) * y.sum(), y


class Sweeps(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2))

    def forward(self, x: Tensor) -> Any:
        scanned = scan(lambda total, row: (total * self.weight + row, total - row), torch.ones(2), x)
        mapped = map(lambda row, weight: (row * weight, row.sum()), x, self.weight)
        return scanned, mapped, associative_scan(lambda a, b: a * b, x, 0)


class Interrupted(nn.Module):
    """It reads values twice before it writes: once with no alias alive, and once with one."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = (x * 2 + 1).sin()
        z = y + y[y > 0].sum()
        tail = z[1:]
        tail.add_(z[z > 0].sum())
        return z, (x.cos() * 3 - 1).relu_()


class Tally(nn.Module):
    """It writes to a buffer, and then reads values, which may fail."""

    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.zeros(3))

    def forward(self, x: Tensor) -> Tensor:
        self.total.add_(x)
        return self.total[x > 0].exp() * 2


class Libraries(nn.Module):
    def forward(self, image: Tensor, boxes: Tensor, matrix: Tensor) -> tuple[Tensor, ...]:
        kept = torchvision.ops.nms(boxes[:, 1:], image.flatten()[:4], 0.3)
        ways = (2, False), (-1, True)
        regions = [torchvision.ops.roi_align(image, boxes, (2, 3), 0.5, *way) for way in ways]
        grouped = torch.ops.transformers.grouped_mm_fallback(boxes[:, 1:], image[0], torch.tensor([1, 3]))
        return kept, *regions, grouped, torch.linalg.inv(matrix)


@torch.library.custom_op("tests::bump", mutates_args=("x", "others"))
def bump(x: Tensor, others: list[Tensor], by: float) -> Tensor:
    for tensor in x, *others:
        tensor.add_(by)
    return x * 2


class Bumps(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y, z = x * 2, x + 1
        return bump(y[1], [z.t()[1:], y[:, 1:]], 2.0) + bump(z, [y], 1.0), y, z


@torch.library.custom_op("tests::shift", mutates_args=())
def shift(x: Tensor, by: float) -> Tensor:
    return x + by


@torch.library.custom_op("tests::absent", mutates_args=())
def absent(x: Tensor) -> Tensor:
    return x.clone()


@torch.library.custom_op("tests::lacking", mutates_args=())
def lacking(x: Tensor) -> Tensor:
    return x.clone()


for custom in (bump, shift, absent, lacking):
    custom.register_fake(lambda x, *_: torch.empty_like(x))


class Custom(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return shift(x, 2.0) * 3


class Unsupported(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            y = lacking(x)
        return absent(absent(y + 1))


def without_paths(program: ExportedProgram) -> ExportedProgram:
    """Drops the stack traces, which name the machine's folders."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            for key in ("stack_trace", "from_node"):
                node.meta.pop(key, None)
    return program


def save(name: str, program: ExportedProgram) -> None:
    torch.export.save(without_paths(program), MODELS / f"{name}.pt2")


def plain(value: Tensor | int) -> Tensor:
    return torch.as_tensor(value).detach().contiguous().clone()


def record(
    name: str,
    model: nn.Module,
    calls: Sequence[tuple[Any, ...]],
    kwargs: dict[str, Any] | None = None,
    shapes: Any = None,
    core: bool = True,
) -> ExportedProgram:
    """Exports `model` on the first of `calls`, and records its answers to them all."""
    program = torch.export.export(model, calls[0], kwargs, dynamic_shapes=shapes)
    save(name, program)
    if core:
        save(f"{name}.core", program.run_decompositions())
    inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.target is None]
    tensors = {}
    for at, args in enumerate(calls):
        for arg, value in zip(inputs, tree_leaves((args, kwargs or {})), strict=True):
            if not isinstance(arg, ConstantArgument):
                tensors[f"{at}.in.{arg.name}"] = plain(value)
        outputs = [value for value in tree_leaves(model(*args, **kwargs or {})) if value is not None]
        for position, value in enumerate(outputs):
            tensors[f"{at}.out.{position}"] = plain(value)
    save_file(tensors, MODELS / f"{name}.safetensors")
    return program


def record_gradients(name: str, model: nn.Module, x: Tensor) -> None:
    """Records the gradients of the sum of the squares of the first output."""
    tree_leaves(model(x))[0].square().sum().backward()
    gradients = {key: param.grad for key, param in model.named_parameters()}
    save_file({"x": x, **gradients}, MODELS / f"{name}.gradients.safetensors")


def strangers(program: ExportedProgram) -> None:
    """Other archives that end in .pt2, and an ONNX file. The library is a stub, since nothing reads it."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "model.wrapper.so"
        library.write_bytes(b"\x7fELF")
        package_pt2(str(MODELS / "library.pt2"), aoti_files=[str(library)])
        package_pt2(str(MODELS / "both.pt2"), aoti_files=[str(library)], exported_programs=program)
    package_pt2(str(MODELS / "two.pt2"), exported_programs={"encoder": program, "decoder": program})
    with zipfile.ZipFile(MODELS / "mlp.pt2") as source:
        with zipfile.ZipFile(MODELS / "deflated.pt2", "w", zipfile.ZIP_DEFLATED) as target:
            for entry in source.namelist():
                target.writestr(zipfile.ZipInfo(entry), source.read(entry), zipfile.ZIP_DEFLATED)
    onnx = io.BytesIO()
    torch.onnx.export(nn.ReLU(), (torch.ones(1),), onnx, dynamo=False)
    (MODELS / "relu.onnx").write_bytes(onnx.getvalue())


def main() -> None:
    torch.manual_seed(0)
    MODELS.mkdir(exist_ok=True)
    randn, rows = torch.randn, Dim("rows", max=8)
    mlp, modes, width = Mlp(), Modes(), Dim("width", min=3, max=6)
    program = record("mlp", mlp, [(randn(n, 4),) for n in (2, 5, 1, 2)], shapes=[{0: rows}])
    record_gradients("mlp", mlp, randn(3, 4))
    record("weights", Weights(), [(randn(2),)])
    record("nested", Nested(), [([randn(2, 3), randn(4)], True, 3)], {"extra": {"bias": randn(4)}})
    calls: list[tuple[Any, ...]] = [(randn(n, m), randn(n, 2 * m)) for n, m in ((2, 4), (5, 3), (8, 6))]
    record("dynamic", Dynamic(), calls, shapes=[{0: rows, 1: width}, {0: rows, 1: 2 * width}])
    record("guarded", Guarded(), [(randn(4),), (randn(7),)], shapes=[{0: Dim.AUTO}], core=False)
    calls = [(randn(1, 2, 2, 3).to(memory_format=torch.channels_last), count) for count in (4, 7, 4)]
    record("strided", Strided(), calls, shapes=[None, Dim.DYNAMIC], core=False)
    record("stateful", Stateful(), [(randn(2, 2),) for _ in range(3)])
    record("modes", modes, [(randn(2, 2),)])
    record_gradients("modes", modes, randn(2, 2))
    calls = [(sign * torch.rand(n, 2),) for n in (2, 5) for sign in (1, -1)]
    record("branches", Branches(), calls, shapes=[{0: rows}])
    record("loops", Loops(), [(randn(2),)], core=False)
    record("values", Values(), [(randn(6), torch.tensor(n)) for n in (2, 3, 2)])
    sweeps = Sweeps()
    record("sweeps", sweeps, [(randn(n, 2),) for n in (3, 1, 4)], shapes=[{0: rows}])
    record_gradients("sweeps", sweeps, randn(3, 2))
    record("interrupted", Interrupted(), [(randn(4),) for _ in range(2)])
    boxes = torch.tensor([[0, 1, 1, 7, 6], [1, 1.5, 0, 7, 7], [1, -4, 3, 2, 13], [0, 5, 5, 5.5, 5]])
    record("libraries", Libraries(), [(randn(2, 2, 4, 5), boxes, randn(2, 2)) for _ in range(2)])
    record("bumps", Bumps(), [(randn(3, 3),)])
    record("custom", Custom(), [(randn(2),)], core=False)
    save("unsupported", torch.export.export(Unsupported(), (randn(2),)))
    strangers(program)
    record("tally", Tally(), [(torch.tensor([1.0, -1, n]),) for n in (2, -2)], core=False)


if __name__ == "__main__":
    main()
