"""Factorisations, on what OpInfo's samples lack: low ranks, repeated values, scale and second derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest
import torch
from support import assert_same, to_torch

import foldspar

torch.manual_seed(0)
X = torch.randn(40, 40, dtype=torch.double)
MATRICES = {
    "dense": X,
    "rank 3": X[:, :3] @ X[:3],
    "ones": torch.ones(9, 9).double(),
    "zeros": X[:3, :3] * 0,
    "identity": torch.eye(4).double(),
    "opposite values": torch.eye(4).double().flip(0),
    "Hilbert": 1 / (torch.arange(12.0) + torch.arange(1.0, 13)[:, None]).double(),
    "complex": torch.complex(X[:7, :7], X[7:14, :7]),
}


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
@pytest.mark.parametrize("name", MATRICES)
def test_vectors_are_orthonormal_and_multiply_to_the_matrix(name: str, scale: float) -> None:
    a = MATRICES[name]
    u, s, vh = to_torch(tuple(foldspar.linalg.svd(foldspar.tensor(a * scale))))
    values, v = to_torch(tuple(foldspar.linalg.eigh(foldspar.tensor((a + a.mH) * scale))))
    s, values, identity = s / scale, values / scale, torch.eye(len(a), dtype=a.dtype)
    got = s, values, u * s @ vh, v * values @ v.mH, u.mH @ u, vh @ vh.mH, v.mH @ v
    want = torch.linalg.svdvals(a), torch.linalg.eigvalsh(a + a.mH), a, a + a.mH, identity, identity, identity
    torch.testing.assert_close(got, want, rtol=0, atol=1e-11)


LOSSES: dict[str, Callable[[Any, Any], Any]] = {
    "qr": lambda linalg, a: linalg.qr(a).Q.exp().sum(),
    "cholesky": lambda linalg, a: linalg.cholesky(a @ a.T).exp().sum(),
    "pinv": lambda linalg, a: linalg.pinv(a).exp().sum(),
    "svd": lambda linalg, a: sum((part**4).sum() for part in linalg.svd(a)),
    "eigh": lambda linalg, a: sum((part**4).sum() for part in linalg.eigh(a + a.T)),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("a", [X[:3, :3], torch.tensor([1.0, 2.0, 4.0]).double().diag()])
def test_second_derivatives_are_pytorchs(name: str, a: torch.Tensor) -> None:
    got = foldspar.autograd.functional.hessian(lambda a: LOSSES[name](foldspar.linalg, a), foldspar.tensor(a))
    assert_same(got, torch.autograd.functional.hessian(lambda a: LOSSES[name](torch.linalg, a), a))


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("svd", torch.nan, "finite"),
        ("eigh", torch.inf, "finite"),
        ("cholesky", 0, "definite"),
        ("inv", 0, "singular"),
    ],
)
def test_an_unfit_matrix_raises_linalg_error(name: str, value: float, words: str) -> None:
    with pytest.raises(foldspar.linalg.LinAlgError, match=f"^linalg_{name}: .*{words}"):
        getattr(foldspar.linalg, name)(foldspar.full((2, 2), float(value)))
