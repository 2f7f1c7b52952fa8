"""A `Fold` must give the values and gradients of an `Unfold`, which runs the calls one by one."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable
from typing import Any

import pytest
import torch
from support import fold_agrees_with_pytorch
from torch import Tensor, nn

import foldspar
from foldspar.fold import Fold, Unfold


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.join, self.out = nn.Embedding(10, 4), nn.Linear(8, 8), nn.Linear(4, 3)
        self.start = nn.Parameter(torch.randn(1, 4))
        self.batches: Counter[str] = Counter()
        self.double()

    def leaf(self, word: Tensor) -> tuple[Tensor, Tensor]:
        self.batches["leaf"] += 1
        return self.words(word).tanh(), self.words(word)

    def branch(self, hl: Tensor, cl: Tensor, hr: Tensor, cr: Tensor) -> tuple[Tensor, Tensor]:
        self.batches["branch"] += 1
        h, c = self.join(torch.cat([hl, hr], 1)).tanh().chunk(2, 1)
        return h, c + cl * cr

    def logits(self, h: Tensor) -> Tensor:
        self.batches["logits"] += 1
        return self.out(h)

    def first(self) -> Tensor:
        return self.start

    def stack(self, *rows: Tensor) -> Tensor:
        return torch.cat(rows)

    def attend(self, h: Tensor, table: Tensor) -> Tensor:
        return h @ table.T

    def twice(self, h: Tensor) -> Tensor:
        return h.repeat_interleave(2, 0)

    def square(self, h: Tensor) -> Tensor:
        return h * h

    def best(self, h: Tensor) -> Tensor:
        return h.argmax(1)


def trees(fold: Any, model: Encoder) -> list[list[Any]]:
    choose, logits = random.Random(0), []

    def tree(leaves: int) -> Any:
        if leaves == 1:
            h, c = fold.add("leaf", choose.randrange(10)).split(2)
        else:
            left = choose.randrange(1, leaves)
            h, c = fold.add("branch", *tree(left), *tree(leaves - left)).split(2)
        logits.append(fold.add("logits", h))
        return h, c

    return [[tree(leaves)[1] for leaves in (1, 2, 9, 20, 9)], logits]


def leaves(fold: Any, *words: int) -> list[Any]:
    return [fold.add("leaf", word).split(2)[0] for word in words]


def shared_tables(fold: Any, _: Encoder) -> list[list[Any]]:
    rows = leaves(fold, 1, 2, 3, 4)
    tables = [fold.add("stack", *rows[:3]).nobatch(), fold.add("stack", *rows[1:]).nobatch()]
    return [[fold.add("attend", row, table) for row in rows for table in tables], tables[:1]]


def tensors_among_nodes(fold: Any, model: Encoder) -> list[list[Any]]:
    inputs = [
        model.start,
        *leaves(fold, 5, 6, 7)[::2],
        torch.ones(1, 4, dtype=torch.double),
        fold.add("first"),
    ]
    return [[fold.add("logits", x) for x in inputs], inputs, [3, 1]]


def several_rows(fold: Any, _: Encoder) -> list[list[Any]]:
    rows = leaves(fold, 1, 2, 3)
    pairs = [fold.add("twice", row) for row in rows]
    return [[fold.add("logits", x) for x in [pairs[2], rows[0], pairs[0]]]]


def one_op_at_two_widths(fold: Any, _: Encoder) -> list[list[Any]]:
    rows = leaves(fold, 1, 2, 3)
    return [
        [fold.add("square", x) for x in xs[::-1]] for xs in (rows, [fold.add("logits", row) for row in rows])
    ]


def integer_results(fold: Any, _: Encoder) -> list[list[Any]]:
    picks = [fold.add("best", row) for row in leaves(fold, 1, 2, 3)]
    return [[fold.add("leaf", pick).split(2)[1] for pick in picks[::-2]]]


Program = Callable[[Any, Encoder], list[list[Any]]]


@pytest.mark.parametrize(
    "program",
    [trees, shared_tables, tensors_among_nodes, several_rows, one_op_at_two_widths, integer_results],
)
def test_values_and_two_derivatives_are_those_of_single_calls(program: Program) -> None:
    model, found = Encoder(), []
    parameters = list(model.parameters())
    for fold in Fold(), Unfold(model):
        results = fold.apply(model, program(fold, model))
        loss = sum((result.sin() * torch.arange(result.numel()).view_as(result)).sum() for result in results)
        # A pass that stops short must leave nothing behind for the next.
        part = torch.autograd.grad(loss, model.out.weight, retain_graph=True, materialize_grads=True)
        first = torch.autograd.grad(loss, parameters, create_graph=True, materialize_grads=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in first), parameters, materialize_grads=True)
        found.append((results, part, first, second))
    torch.testing.assert_close(found[0], found[1])


def test_a_fold_with_a_device_runs_on_foldspars_tensors() -> None:
    fold_agrees_with_pytorch("cpu")


def test_an_op_that_can_wait_runs_once_and_equal_calls_are_one() -> None:
    model, fold = Encoder(), Fold()
    fold.apply(model, trees(fold, model))
    assert (model.batches["leaf"], model.batches["logits"]) == (1, 1)
    assert fold.add("leaf", 3) is fold.add("leaf", 3)
    assert (
        str(fold).startswith("0 step:\n\tleaf = 10 x (")
        and str(fold).count("branch =") == model.batches["branch"]
    )


def test_each_argument_costs_at_most_one_gather() -> None:
    model, fold = Encoder(), Fold()
    wanted = trees(fold, model)
    with torch.profiler.profile() as profile:
        fold.apply(model, wanted)
    counts, branches = Counter(event.name for event in profile.events()), model.batches["branch"]
    gathers = counts["aten::index_select"] - counts["aten::embedding"] + counts["aten::cat"] - branches
    assert 0 < gathers <= 4 * branches + 1 + len(wanted)


def test_a_volatile_fold_records_no_gradient() -> None:
    model = Encoder()
    for fold in Fold(volatile=True), Unfold(model, volatile=True):
        assert not any(result.requires_grad for result in fold.apply(model, trees(fold, model)))


def test_a_gathered_argument_may_be_written_to_and_a_constant_one_has_no_history() -> None:
    class Module(Encoder):
        def mix(self, a: Tensor, b: Tensor, constant: Tensor) -> Tensor:
            assert not constant.requires_grad
            return a.mul_(2) * b * constant

        def fixed(self, word: Tensor) -> Tensor:
            return self.words(word).detach()

    model, fold = Module(), Fold()
    rows, fixed = leaves(fold, 1, 2, 3), [fold.add("fixed", word) for word in (4, 5, 6)]
    mixed = [fold.add("mix", rows[a], rows[b], fixed[a]) for a, b in ((2, 1), (0, 2))]
    words, weight = model.words.weight.tanh(), model.words.weight
    results = fold.apply(model, [mixed])[0], 2 * words[[3, 1]] * words[[2, 3]] * weight[[6, 4]].detach()
    torch.testing.assert_close(*((x, torch.autograd.grad(x.sum(), weight)) for x in results))


def test_a_deep_chain_needs_no_recursion() -> None:
    model, fold = Encoder(), Fold()
    (node,) = leaves(fold, 1)
    for _ in range(3000):
        node = fold.add("square", node)
    assert fold.apply(model, [[node]])[0].tolist() == [[0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("wanted", "error", "words"),
    [
        (lambda fold: [fold.add("leaf", 1.5)], ValueError, "1.5"),
        (lambda fold: [Fold().add("first")], ValueError, "another fold"),
        (lambda fold: [fold.add("leaf", 1)], ValueError, "`leaf` returned 2 tensors"),
        (lambda fold: [fold.add("leaf", 1).split(3)[2]], ValueError, "`leaf` returned 2 tensors"),
        (lambda fold: [fold.add("first"), 1], ValueError, "mixes integers"),
        (lambda fold: [foldspar.ones(1, 4)], TypeError, "`device`"),
        (lambda fold: [fold.add("absent")], AttributeError, "absent"),
    ],
)
def test_bad_input_is_refused(
    wanted: Callable[[Fold], list[Any]], error: type[Exception], words: str
) -> None:
    fold = Fold()
    with pytest.raises(error, match=words):
        fold.apply(Encoder(), [wanted(fold)])
