"""`foldspar.load`."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch
from support import MODELS

import foldspar


class Nested(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor([2.0, 3.0]))

    def forward(self, pair: list[torch.Tensor], extra: dict[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return pair[0] * self.scale - pair[1] + extra["bias"], pair[0], self.scale


@pytest.mark.parametrize("make", [torch.tensor, numpy.asarray, jnp.asarray, tf.constant, foldspar.tensor])
def test_a_model_answers_in_kind(make: Callable[[Any], Any]) -> None:
    array = numpy.linspace(-1, 1, 12, dtype=numpy.float32).reshape(3, 4)
    want = torch.export.load(MODELS / "mlp.pt2").module()(torch.tensor(array)).detach().numpy()
    model, x = foldspar.load(MODELS / "mlp.pt2"), make(array)
    for got in model(x), model(x=x):
        assert type(got) is type(x)
        numpy.testing.assert_allclose(got, want, atol=1e-6)


def test_nested_inputs_are_flattened_and_outputs_alias_nothing(tmp_path: Path) -> None:
    pair, extra = [torch.ones(2, requires_grad=True), torch.full((2,), 5.0)], {"bias": torch.ones(2)}
    torch.export.save(torch.export.export(Nested(), (pair, extra)), tmp_path / "nested.pt2")
    model = foldspar.load(tmp_path / "nested.pt2")
    assert model.input_names == ("pair_0", "pair_1", "extra_bias")
    for output in model(pair, extra):
        output.zero_()
    torch.testing.assert_close(model(extra=extra, pair=pair), Nested()(pair, extra))
    assert pair[0].tolist() == [1, 1]


def test_threads_share_a_model() -> None:
    model, inputs = foldspar.load(MODELS / "mlp.pt2"), list(torch.randn(32, 3, 4))
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(model, inputs)), [model(x) for x in inputs])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda model: model(torch.ones(3, 5)), RuntimeError, r"\[3, 5\]"),
        (lambda model: model(), RuntimeError, "x"),
        (lambda model: model(y=torch.ones(3, 4)), RuntimeError, "y"),
        (lambda model: model(torch.ones(3, 4), torch.ones(1)), TypeError, r"\(x\)"),
        (lambda model: model("text"), TypeError, "str"),
        (lambda _: foldspar.load(MODELS / "absent.pt2"), FileNotFoundError, "absent"),
        (lambda _: foldspar.load(MODELS / "relu.onnx"), RuntimeError, "ONNX"),
    ],
)
def test_bad_input_is_refused(call: Callable[[Any], object], error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        call(foldspar.load(MODELS / "mlp.pt2"))
