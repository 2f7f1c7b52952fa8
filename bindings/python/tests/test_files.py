"""`save` and `load`, against PyTorch's."""

from __future__ import annotations

import argparse
import collections
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import pytest
import torch
from support import assert_same, run_python

import foldspar

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()


def content(lib: Any) -> dict[Any, Any]:
    x = lib.arange(12.0).view(3, 4)
    return {
        "dtypes": [x.to(getattr(lib, name)) for name in DTYPES],
        "views": (x.T, x[1:, ::2], x[0, 0], x[:0], x[0].expand(2, 4), (x * 1j).conj(), x, x),
        "leaf": lib.ones(2, requires_grad=True),
        7: [None, True, 2**70, 0.5, 1j, "é", b"\xff", (), lib.int8, x.shape, x.device],
    }


@pytest.mark.parametrize("writer", [foldspar, torch])
def test_both_libraries_read_the_same_from_a_file_of_either(writer: Any, tmp_path: Path) -> None:
    writer.save(content(writer), path := tmp_path / "state.pt")
    ours, want = foldspar.load(path), list(content(torch).items())
    assert_same(list(ours.items()), want)
    for mmap in False, True:
        assert_same(list(ours.items()), list(torch.load(path, mmap=mmap).items()))
    assert [path] == list(tmp_path.iterdir())


def test_a_state_dict_goes_to_pytorch_and_back(tmp_path: Path) -> None:
    module, path = torch.nn.BatchNorm1d(2), tmp_path / "module.pt"
    torch.save([module.state_dict(), module.weight], path)
    state, weight = foldspar.load(path)
    assert isinstance(state, collections.OrderedDict) and weight.requires_grad and weight.is_leaf
    state["bias"] += 3
    foldspar.save(state, path)
    module.load_state_dict(torch.load(path))
    assert module.bias.tolist() == [3, 3]


def test_files_need_no_framework(tmp_path: Path) -> None:
    program = f"""
        import sys, foldspar
        foldspar.save(foldspar.eye(1), path := {str(tmp_path / "x.pt")!r})
        print(foldspar.load(path), "torch" in sys.modules, "numpy" in sys.modules)
    """
    assert run_python(program) == "tensor([[1.]]) False False"


def test_other_objects_are_read_only_on_trust() -> None:
    foldspar.save([argparse.Namespace(x=foldspar.ones(1))], file := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError, match="argparse.Namespace.*weights_only"):
        foldspar.load(file)
    assert foldspar.load(file, weights_only=False)[0].x.tolist() == [1]


def test_a_failed_save_leaves_the_old_file(tmp_path: Path) -> None:
    foldspar.save([1], path := tmp_path / "state.pt")
    with pytest.raises(foldspar.OutOfMemoryError):
        foldspar.save([foldspar.ones(1), foldspar.ones(1).expand(2**50)], path)
    with pytest.raises(RuntimeError, match="folder"):
        foldspar.save([], tmp_path / "absent" / "state.pt")
    assert foldspar.load(path) == [1] and [path] == list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("entry", "kept"), [("data/0", 4), ("data/0", None), ("data.pkl", 40), ("data.pkl", 0)]
)
def test_a_damaged_file_is_refused(entry: str, kept: int | None) -> None:
    foldspar.save(foldspar.ones(3), whole := io.BytesIO())
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(damaged := io.BytesIO(), "w") as target:
        for name in source.namelist():
            if not name.endswith(entry) or kept is not None:
                target.writestr(name, source.read(name)[: kept if name.endswith(entry) else None])
    with pytest.raises((RuntimeError, pickle.UnpicklingError)):
        foldspar.load(damaged)
