"""`torch.compile(backend="foldspar")`. Leaving an operator to PyTorch warns, which fails these tests."""

from __future__ import annotations

import copy
import gc
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import pytest
import torch
from support import allocated
from torch import Tensor, nn
from torch.nn import functional

import foldspar
from foldspar._backend import weights

pytestmark = pytest.mark.filterwarnings("error:foldspar leaves")


@pytest.fixture(autouse=True)
def fresh() -> None:
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function: Any, **options: Any) -> Any:
    return torch.compile(function, backend="foldspar", **options)


def convolutional() -> tuple[nn.Module, Tensor]:
    layers = (
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(1),
    )
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 5)), torch.randn(4, 3, 10, 10)


class Text(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.norm, self.qkv, self.out = (
            nn.Embedding(9, 8),
            nn.LayerNorm(8),
            nn.Linear(8, 24),
            nn.Linear(8, 5),
        )

    def forward(self, ids: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(self.words(ids))).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        return self.out(functional.gelu(mixed.view(*ids.shape, 8))).mean(1)


def text() -> tuple[nn.Module, Tensor]:
    return Text(), torch.randint(9, (4, 6))


@pytest.mark.parametrize("make", [convolutional, text])
def test_inference_runs_in_foldspar_at_any_batch_size(make: Callable[[], tuple[nn.Module, Tensor]]) -> None:
    model, x = make()
    fast = compiled(model.eval())
    for rows in 4, 3, 2:
        with torch.no_grad():
            before = foldspar.memory.stats()["allocations"]
            torch.testing.assert_close(fast(x[:rows]), model(x[:rows]))
            assert foldspar.memory.stats()["allocations"] > before


@pytest.mark.parametrize("make", [convolutional, text])
def test_training_follows_pytorchs_steps(make: Callable[[], tuple[nn.Module, Tensor]]) -> None:
    plain, x = make()
    twin = copy.deepcopy(plain)

    def loss(model: nn.Module) -> Tensor:
        return functional.cross_entropy(model(x), torch.arange(4))

    for model, step in (plain, loss), (twin, compiled(loss)):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            step(model).backward()
            optimiser.step()
    torch.testing.assert_close(twin.state_dict(), plain.state_dict())


@torch.no_grad()
def test_inference_sees_weights_that_have_changed() -> None:
    model, x = nn.Linear(300, 300), torch.randn(16, 300)
    fast = compiled(model)
    changes: list[Callable[[], object]] = [
        lambda: None,
        lambda: model.weight[7, 7].add_(1),
        lambda: model.weight.data.mul_(2),
        lambda: model.weight.data[100, 100].add_(1),
        lambda: model.weight.detach().numpy()[101, 100:101].fill(3),
        lambda: model.bias.data[7].add_(1),
        lambda: setattr(model.weight, "data", model.weight.T),
        lambda: model.load_state_dict(nn.Linear(300, 300).state_dict(), assign=True),
        lambda: foldspar.adopt(model).weight.neg_(),
        lambda: model.weight.data[100, 100].add_(1),
    ]
    for change in changes:
        change()
        for _ in range(2):
            torch.testing.assert_close(
                fast(x), functional.linear(x, *model.parameters()), atol=1e-4, rtol=1e-4
            )


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("borrow", [Tensor.numpy, numpy.from_dlpack, foldspar.from_dlpack, Tensor.detach])
@torch.no_grad()
def test_inference_sees_each_write_of_a_weights_borrower(borrow: Any, is_frozen: bool) -> None:
    model, x = nn.Linear(300, 300, bias=False).requires_grad_(not is_frozen), torch.eye(300)
    fast = compiled(model)
    fast(x)
    alias = borrow(model.weight if is_frozen else model.weight.data)
    for value in range(3):
        alias[100, 101] = value
        assert fast(x)[101, 100] == value


@pytest.mark.parametrize(("shared", "start"), [(False, 0), (True, 0), (False, 2)])
@torch.no_grad()
def test_inference_sees_writes_to_a_mapped_weight_at_any_address(
    shared: bool, start: int, tmp_path: Path
) -> None:
    model, x, path = nn.Linear(300, 300, bias=False), torch.eye(300), tmp_path / "weight"
    path.write_bytes(bytes(start) + model.weight.numpy().tobytes())
    storage = torch.UntypedStorage.from_file(str(path), shared, path.stat().st_size)
    model.weight.data = torch.empty(0).set_(storage[start:], 0, (300, 300))
    fast = compiled(model)
    for value in range(3):
        for _ in range(2):
            torch.testing.assert_close(fast(x), model.weight.T)
        model.weight.data[100, 101] = value


@torch.no_grad()
def test_weights_that_stay_the_same_are_not_read_again(monkeypatch: pytest.MonkeyPatch) -> None:
    model, x = convolutional()
    fast = compiled(model.eval())
    fast(x)
    monkeypatch.setattr(weights, "_loan", lambda _: pytest.fail("a weight was looked at"))
    torch.testing.assert_close(fast(x), model(x))


@torch.no_grad()
def test_a_compiled_models_weights_serve_pytorch_as_before() -> None:
    def saved(model: nn.Module) -> nn.Module:
        torch.save(model, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False)

    def regrown(model: nn.Module) -> nn.Module:
        model.weight.untyped_storage().resize_(1000)
        return model

    x = torch.ones(2, 4)
    for use in copy.deepcopy, saved, regrown, nn.Module.share_memory, nn.Module.train:
        model = nn.Linear(4, 4)
        want = compiled(model)(x)
        torch.testing.assert_close(use(model)(x), want)
        torch.testing.assert_close(compiled(model)(x), want)


@torch.no_grad()
def test_a_models_packed_weights_go_with_it() -> None:
    def held() -> int:
        gc.collect()
        return allocated()

    model, before = foldspar.adopt(nn.Linear(512, 512)), held()
    compiled(model)(torch.ones(16, 512))
    del model
    assert held() < before


def test_outputs_have_pytorchs_strides_and_aliasing() -> None:
    def function(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        y.mul_(2)
        z = x.T + 1
        return z, z[1:], x[0], x.clone(), y.clone()

    found = []
    for call in function, compiled(function):
        inputs = torch.arange(6.0).view(2, 3), torch.ones(2)
        outputs = call(*inputs)
        for at, output in enumerate(outputs):
            output.add_(10**at)
        found.append((inputs, outputs))
    torch.testing.assert_close(found[1], found[0], check_stride=True)


def test_random_numbers_follow_pytorchs_seed() -> None:
    found = []
    for call in (function := lambda x: functional.dropout(x.exp(), 0.5).sin()), compiled(function):
        torch.manual_seed(1)
        found.append(call(torch.ones(64)))
    torch.testing.assert_close(found[1], found[0])


def test_what_foldspar_lacks_is_left_to_pytorch_with_one_warning() -> None:
    def function(x: Tensor) -> Tensor:
        return torch.special.airy_ai(torch.special.airy_ai(x.exp().T) * 2).flatten().cumsum(0)

    x = torch.randn(2, 3)
    with pytest.warns(UserWarning, match="special_airy_ai") as caught:
        torch.testing.assert_close(compiled(function)(x), function(x))
        torch.testing.assert_close(compiled(function)(x.double()), function(x.double()))
    assert sum("foldspar leaves" in str(warning.message) for warning in caught) == 1


def test_bad_values_raise_pytorchs_error_and_leave_the_graph_usable() -> None:
    model = nn.Embedding(3, 2)
    fast = compiled(model)
    with pytest.raises(IndexError):
        fast(torch.tensor([5]))
    torch.testing.assert_close(fast(torch.tensor([1])), model(torch.tensor([1])))


@pytest.mark.parametrize(("options", "words"), [({"device": "gpu:63"}, "cpu"), ({"devise": "cpu"}, "devise")])
def test_bad_options_are_refused(options: dict[str, str], words: str) -> None:
    with pytest.raises(RuntimeError, match=words):
        compiled(lambda x: x + 1, options=options)(torch.ones(1))


def test_a_graph_follows_pytorchs_default_dtype() -> None:
    compiled = torch.compile(lambda n: n / 3 + torch.ones(2), backend="foldspar")
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(compiled(torch.arange(2)), torch.tensor([1, 4 / 3]), rtol=1e-15, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)
