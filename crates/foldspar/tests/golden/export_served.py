"""Regenerates `served/`: tiny exported programs for the tests of serving, with answers that are plain to see.

Usage: export_served.py
"""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import torch
from export import without_paths
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.export import Dim

SERVED = Path(__file__).parent / "served"
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


class Times(nn.Module):
    """Each output has a weight of its own, so an answer from two versions would show."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.first, self.second = (nn.Parameter(torch.full((4,), factor)) for _ in range(2))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x * self.first, x * self.second


class Lookup(nn.Module):
    """Row `i` of the table is `[i, -i]`. The second output only takes time."""

    def __init__(self, work: int) -> None:
        super().__init__()
        self.table, self.work = (
            nn.Embedding.from_pretrained(torch.arange(10.0)[:, None] * torch.tensor([1, -1])),
            work,
        )

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.table(ids)
        return rows, (rows[..., None] * torch.linspace(0, 1, self.work)).sin().mean(-1)


class Counter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.calls = nn.Buffer(torch.zeros(()), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.calls.add_(1)


class Spin(nn.Module):
    def forward(self, steps: Tensor) -> Tensor:
        return torch.while_loop(lambda at: at < steps, lambda at: (at + 1,), (torch.zeros_like(steps),))[0]


class Formula(nn.Module):
    def __init__(self, formula: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.formula = formula

    def forward(self, x: Tensor) -> Tensor:
        return self.formula(x)


class Echo(nn.Module):
    def forward(self, *x: Tensor) -> list[Tensor]:
        return [each.clone() for each in x]


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner = nn.Linear(4, 4, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.inner(x)


def record_layers() -> None:
    """A state dict and a call, for the layers that are composed in Elixir."""
    layers = [nn.Conv2d(2, 4, (3, 2), padding=1, groups=2), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.ReLU()]
    features = nn.Sequential(*layers, Formula(lambda x: x.mean((2, 3))))
    parts = OrderedDict(
        features=features, residual=Residual(), norm=nn.LayerNorm(4, eps=0.1), head=nn.Linear(4, 3)
    )
    model, x = nn.Sequential(parts).requires_grad_(False), torch.randn(2, 2, 4, 4)
    for parameter in model.parameters():
        parameter.normal_()
    model(x)
    torch.save(model.state_dict(), SERVED / "layers.pt")
    save_file({"x": x, "y": model.eval()(x)}, SERVED / "layers.call.safetensors")


def save(name: str, model: nn.Module, inputs: tuple[Tensor, ...], shapes: object = None) -> None:
    torch.export.save(
        without_paths(torch.export.export(model, inputs, dynamic_shapes=shapes)), SERVED / f"{name}.pt2"
    )


def main() -> None:
    torch.manual_seed(0)
    SERVED.mkdir(exist_ok=True)
    x, ids, rows = (torch.randn(2, 4),), (torch.tensor([[1, 2], [3, 4]]),), [{0: Dim("rows")}]
    save("double", Times(2.0), x, rows)
    save("triple", Times(3.0), x, rows)
    save("lookup", Lookup(2), ids, [{0: Dim.AUTO, 1: Dim.AUTO}])
    save("slow", Lookup(200_000), ids, [{0: Dim.AUTO, 1: Dim.AUTO}])
    save("counter", Counter(), x, rows)
    save("spin", Spin(), (torch.tensor(3),))
    save("echo", Echo(), tuple(torch.ones(3, dtype=getattr(torch, name)) for name in DTYPES))
    save("wide", Formula(lambda x: x.sum(1)), (torch.randn(1, 100),))
    save("four_or_more", Formula(lambda x: x + 1), (torch.randn(4, 4),), [{0: Dim("rows", min=4, max=12)}])
    save("running_total", Formula(lambda x: x.cumsum(0)), x, rows)
    save("silenced_by_any", Formula(lambda x: x * (x.max() < 100)), x, rows)
    record_layers()


if __name__ == "__main__":
    main()
