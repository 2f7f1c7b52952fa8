"""What the tests share."""

from __future__ import annotations

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

import foldspar
from foldspar.fold import Fold, Unfold

IS_FULL = bool(os.environ.get("FOLDSPAR_TEST_FULL"))
MODELS = Path(__file__).resolve().parents[3] / "crates/foldspar/tests/golden/models"


def to_torch(value: Any) -> Any:
    """`value`, with a copy in PyTorch for each foldspar tensor in it."""
    return tree_map_only(foldspar.Tensor, lambda x: foldspar.convert(x.detach(), "torch", copy=True), value)


def allocated() -> int:
    return foldspar.memory.stats()["allocated"]


def run_python(program: str) -> str:
    """What `program` prints in a process of its own, which must end well."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def assert_same(got: Any, want: Any) -> None:
    """Compares tensors closely and all else exactly."""
    if isinstance(want, torch.Tensor):
        assert isinstance(got, foldspar.Tensor)
        assert got.requires_grad == want.requires_grad
        torch.testing.assert_close(to_torch(got), want.detach(), equal_nan=True)
    elif isinstance(want, tuple | list):
        assert isinstance(got, tuple if isinstance(want, tuple) else list)
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs)
    else:
        assert repr(got) == repr(want)


class Nested:
    """Encodes nested pairs of integers, with the weights of either library."""

    def __init__(self, words: Any, join: Any) -> None:
        self.words, self.join = words.requires_grad_(), join.requires_grad_()

    def leaf(self, word: Any) -> Any:
        return self.words[word]

    def branch(self, left: Any, right: Any) -> Any:
        return (left @ self.join + right).tanh()

    def run(self, fold: Any) -> list[Any]:
        """Some roots and the gradients of the weights."""

        def encode(tree: Any) -> Any:
            return (
                fold.add("branch", *map(encode, tree)) if isinstance(tree, tuple) else fold.add("leaf", tree)
            )

        roots = [encode(tree) for tree in (((0, 1), (2, (4, 0))), 3, (1, (0, 1)), (3, 2))]
        (rows,) = fold.apply(self, [[*roots, self.words[1:3]]])
        self.words.grad = self.join.grad = None
        rows.square().sum().backward()
        return [rows, self.words.grad, self.join.grad]


def fold_agrees_with_pytorch(device: str) -> None:
    weights = torch.randn(5, 4), torch.randn(4, 4)
    ours, theirs = Nested(*(foldspar.tensor(x, device=device) for x in weights)), Nested(*weights)
    for fold in Fold(device=device), Unfold(ours, device=device):
        got = ours.run(fold)
        assert {str(x.device) for x in got} == {device}
        assert_same(got, theirs.run(Unfold(theirs)))
