"""Makes one ATen call in PyTorch and in foldspar, and compares the results, errors and gradients."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from nests import leaves, mapped
from torch import Tensor
from torch.testing._comparison import default_tolerances

import foldspar

# Which of several equal elements these report is left open, so an index is checked by what it points at.
PICKS_AMONG_TIES = re.compile(r"(topk|kthvalue|mode|sort)\.default|(nan)?median\.dim")
# The signs of these vectors are left open, so they are checked by what they multiply to.
HAS_VECTORS = "linalg_eigh.default", "linalg_svd.default", "svd.default"
ERRORS = IndexError, ValueError, TypeError, RuntimeError


class Tolerance(NamedTuple):
    rtol: float
    atol: float


def isolated(x: Tensor) -> Tensor:
    """The same layout over a copy of the storage."""
    source = x.detach().resolve_conj().resolve_neg()
    copy = torch.empty(0, dtype=x.dtype)
    copy.set_(source.untyped_storage().clone(), source.storage_offset(), source.shape, source.stride())
    return copy.requires_grad_(x.requires_grad)


def to_foldspar(x: Tensor) -> foldspar.Tensor:
    """The same layout over a storage of foldspar's own."""
    storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage())
    base = foldspar.from_dlpack(storage, copy=True)
    view = base.as_strided(x.shape, x.stride(), x.storage_offset()) if x.numel() else base.new_zeros(x.shape)
    return view.requires_grad_(x.requires_grad)


def to_torch(x: foldspar.Tensor) -> Tensor:
    return foldspar.convert(x.detach(), "torch", copy=True)


def widened(value: Any) -> Any:
    """A tensor or a dtype in double precision."""
    if isinstance(value, Tensor):
        return value.detach().to(widened(value.dtype), copy=True)
    is_inexact = isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex)
    return torch.promote_types(value, torch.float64) if is_inexact else value


def described(x: Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"


def without_signs(name: str, results: list[Any]) -> list[Any]:
    """The values of a decomposition, the product of its factors, and each one's with its own adjoint."""
    u, values, v = (results[1], *results) if "eigh" in name else results
    v, count = v.mH if name.startswith("linalg_svd") else v, values.shape[-1]
    product = u[..., :count] * values[..., None, :] @ v[..., :count].mH
    return [values, product, *(x.detach().mH @ x.detach() for x in (u, v))]


@dataclass
class Call:
    op: Any
    args: Any
    kwargs: Any
    tolerance: Tolerance

    @property
    def name(self) -> str:
        return self.op.__name__

    @property
    def arguments(self) -> dict[str, Any]:
        names = (parameter.name for parameter in self.op._schema.arguments)
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Tensor)]

    def __str__(self) -> str:
        return f"{self.name}{mapped(Tensor, described, self.arguments)}"

    def has_fixed_values(self) -> bool:
        is_random = torch.Tag.nondeterministic_seeded in self.op.tags
        has_dropout = any(parameter.name.startswith("dropout") for parameter in self.op._schema.arguments)
        is_off = has_dropout and not (self.arguments.get("dropout_p") or self.arguments.get("dropout"))
        return not re.search("empty|resize", self.name) and (not is_random or is_off)

    def compare(self) -> tuple[str, str | None]:
        """What the call is compared by, and how foldspar's answer differs, if it does."""
        (ours, got), (theirs, want) = self.in_foldspar(), self.in_pytorch()
        if isinstance(want, Exception):
            wanted = next((error for error in ERRORS if isinstance(want, error)), Exception)
            start = f"wanted {wanted.__name__} ({str(want)[:100]!r}), got "
            return "error", None if isinstance(got, wanted) else start + (
                repr(got) if isinstance(got, Exception) else "a result"
            )
        if isinstance(got, Exception):
            return "value", f"refused: {got!r}"
        if not self.has_fixed_values():
            return "shape and dtype", self.differ(got, want, values=False)
        if PICKS_AMONG_TIES.fullmatch(self.name) and not self.differ(got, want, values=False):
            if not torch.equal(to_torch(got[1]), want[1]):
                return "value", self.differ([got[0], self.picked(to_torch(got[1]))], [want[0], want[0]])
        if self.name == "argsort.default" and not self.differ(got, want, values=False):
            return "value", self.differ([self.picked(to_torch(got[0]))], [self.picked(want[0])])
        if (fault := self.differ(got, want)) or not any(getattr(x, "requires_grad", False) for x in want):
            return "value", fault
        return "value and gradient", self.gradients_differ(got, want, ours, theirs)

    def in_foldspar(self) -> tuple[Any, Any]:
        """Copies of the arguments, and their outcome."""
        packet, _, overload = self.name.partition(".")
        arguments = mapped(Tensor, to_foldspar, (self.args, self.kwargs))
        op = getattr(getattr(foldspar.ops.aten, packet), overload)
        return arguments, self.outcome(op, arguments, foldspar.Tensor)

    def in_pytorch(self) -> tuple[Any, Any]:
        arguments = mapped(Tensor, isolated, (self.args, self.kwargs))
        return arguments, self.outcome(self.op, arguments, Tensor)

    def is_as_accurate(self) -> bool:
        """Whether foldspar is within the tolerance of PyTorch's answer in doubles, or within twice
        PyTorch's own distance from that."""
        wide = mapped(object, widened, (self.args, self.kwargs))
        exact = self.outcome(self.op, wide, Tensor)
        got = mapped(foldspar.Tensor, to_torch, self.in_foldspar()[1])
        if isinstance(exact, Exception):
            return False
        for ours, theirs, true in zip(got, self.in_pytorch()[1], exact, strict=True):
            if ours.numel() == 0:
                continue
            rtol, atol = map(max, default_tolerances(theirs), self.tolerance)
            slack = 2 * (theirs - true).abs().nan_to_num(0, 0, 0).max().item()
            is_near = torch.isclose(ours.to(true.dtype), true, rtol, max(atol, slack), equal_nan=True)
            if not (is_near | (ours == true.to(ours.dtype))).all():
                return False
        return True

    def outcome(self, op: Any, arguments: Any, tensor_type: type) -> Any:
        """The results and then the arguments that may have been written, or the exception."""
        # A clone is no leaf, so it can be written to.
        if self.op._schema.is_mutable:
            arguments = mapped(tensor_type, lambda x: x.clone() if x.requires_grad else x, arguments)
        try:
            results = leaves(op(*arguments[0], **arguments[1]))
        except Exception as error:
            return error
        if self.name in HAS_VECTORS:
            return without_signs(self.name, results)
        may_write = self.op._schema.is_mutable or "norm" in self.name
        return results + [x for x in leaves(arguments) if may_write and isinstance(x, tensor_type)]

    def picked(self, indices: Tensor) -> Tensor:
        source, dim = self.args[0].detach(), self.arguments.get("dim", -1)
        lined_up = indices if indices.dim() == source.dim() else indices.unsqueeze(dim)
        return source.gather(dim, lined_up).view(indices.shape)

    def differ(self, got: list[Any], want: list[Any], values: bool = True) -> str | None:
        if len(got) != len(want):
            return f"{len(got)} results for {len(want)}"
        for at, (ours, theirs) in enumerate(zip(mapped(foldspar.Tensor, to_torch, got), want, strict=True)):
            if not (isinstance(ours, Tensor) and isinstance(theirs, Tensor)):
                if type(ours) is not type(theirs) or (values and repr(ours) != repr(theirs)):
                    return f"result {at} is {ours!r}, not {theirs!r}"
            elif described(ours) != described(theirs):
                return f"result {at} is {described(ours)}, not {described(theirs)}"
            elif values and not torch.equal(ours, theirs):
                rtol, atol = map(max, default_tolerances(theirs), self.tolerance)
                try:
                    torch.testing.assert_close(ours, theirs.detach(), rtol=rtol, atol=atol, equal_nan=True)
                except AssertionError as error:
                    return f"result {at} differs: {' '.join(str(error).split())}"
        return None

    def gradients_differ(self, got: list[Any], want: list[Any], ours: Any, theirs: Any) -> str | None:
        pairs = [(a, b) for a, b in zip(got, want, strict=True) if getattr(b, "requires_grad", False)]
        seeds = [torch.randn_like(b) for _, b in pairs]
        inputs = [[x for x in leaves(side) if getattr(x, "requires_grad", False)] for side in (ours, theirs)]
        try:
            wanted = torch.autograd.grad([b for _, b in pairs], inputs[1], seeds, materialize_grads=True)
        except RuntimeError:
            return None
        reached = [
            (a, foldspar.from_dlpack(seed))
            for (a, _), seed in zip(pairs, seeds, strict=True)
            if a.requires_grad
        ]
        try:
            found = foldspar.autograd.grad(
                [a for a, _ in reached], inputs[0], [s for _, s in reached], materialize_grads=True
            )
        except ERRORS as error:
            return f"gradient refused: {error!r}"
        fault = self.differ(list(found), list(wanted))
        return fault and f"gradient {fault}"
