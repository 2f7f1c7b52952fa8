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
