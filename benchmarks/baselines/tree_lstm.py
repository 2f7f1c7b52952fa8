"""A binary Tree-LSTM on the Stanford Sentiment Treebank: the PyTorch baselines.

One model, run three ways: tree by tree, through a fold, and batched by hand.
The last line of output is JSON with the same fields as foldspar's example.
"""

from __future__ import annotations

import argparse
import importlib
import json
import re
import resource
import time
import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

EMBEDDING, HIDDEN, CLASSES, LEARNING_RATE = 300, 150, 5, 0.05
UNKNOWN_WORD = 0
TOKEN = re.compile(r"[()]|[^() \t\r\n]+")  # Not \s: some words hold a no-break space.


@dataclass
class Tree:
    label: int
    word: int = UNKNOWN_WORD
    children: tuple[Tree, ...] = ()


def read_trees(path: Path, word_id: Callable[[str], int]) -> list[Tree]:
    def parse(tokens: Iterator[str]) -> Tree:
        tree = Tree(int(next(tokens)))
        while (token := next(tokens)) != ")":
            if token == "(":
                tree.children += (parse(tokens),)
            else:
                tree.word = word_id(token)
        return tree

    lines = path.read_text(encoding="utf-8").split("\n")
    return [parse(iter(TOKEN.findall(line)[1:])) for line in lines if line]


class TreeLstm(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, EMBEDDING, sparse=True)
        nn.init.uniform_(self.embedding.weight, -0.05, 0.05)
        self.leaf_gates = nn.Linear(EMBEDDING, 3 * HIDDEN)
        self.branch_gates = nn.Linear(2 * HIDDEN, 5 * HIDDEN)
        self.classifier = nn.Linear(HIDDEN, CLASSES)

    def leaf(self, word: Tensor) -> tuple[Tensor, Tensor]:
        i, o, u = self.leaf_gates(self.embedding(word)).chunk(3, 1)
        c = i.sigmoid() * u.tanh()
        return o.sigmoid() * c.tanh(), c

    def branch(self, hl: Tensor, cl: Tensor, hr: Tensor, cr: Tensor) -> tuple[Tensor, Tensor]:
        i, fl, fr, o, u = self.branch_gates(torch.cat([hl, hr], 1)).chunk(5, 1)
        c = i.sigmoid() * u.tanh() + fl.sigmoid() * cl + fr.sigmoid() * cr
        return o.sigmoid() * c.tanh(), c

    def logits(self, h: Tensor) -> Tensor:
        return self.classifier(h)


def encode(model: TreeLstm, tree: Tree, seen: list[tuple[Tensor, int]]) -> tuple[Tensor, Tensor]:
    if tree.children:
        left, right = (encode(model, child, seen) for child in tree.children)
        h, c = model.branch(*left, *right)
    else:
        h, c = model.leaf(torch.tensor([tree.word]))
    seen.append((h, tree.label))
    return h, c


def tree_by_tree(model: TreeLstm, batch: list[Tree]) -> tuple[Tensor, list[int]]:
    seen: list[tuple[Tensor, int]] = []
    for tree in batch:
        encode(model, tree, seen)
    return model.logits(torch.cat([h for h, _ in seen])), [label for _, label in seen]


def folded(new_fold: Callable[[], Any]) -> Callable[[TreeLstm, list[Tree]], tuple[Tensor, list[int]]]:
    def run(model: TreeLstm, batch: list[Tree]) -> tuple[Tensor, list[int]]:
        fold, logits, labels = new_fold(), [], []

        def visit(tree: Tree) -> tuple[Any, Any]:
            if tree.children:
                left, right = map(visit, tree.children)
                h, c = fold.add("branch", *left, *right).split(2)
            else:
                h, c = fold.add("leaf", tree.word).split(2)
            logits.append(fold.add("logits", h))
            labels.append(tree.label)
            return h, c

        for tree in batch:
            visit(tree)
        return fold.apply(model, [logits])[0], labels

    return run


def by_hand(model: TreeLstm, batch: list[Tree]) -> tuple[Tensor, list[int]]:
    """Runs all nodes of one height together, as an expert would write it."""
    levels: list[list[tuple[Tree, tuple[tuple[int, int], ...]]]] = []

    def place(tree: Tree) -> tuple[int, int]:
        children = tuple(map(place, tree.children))
        height = 1 + max((h for h, _ in children), default=-1)
        if height == len(levels):
            levels.append([])
        levels[height].append((tree, children))
        return height, len(levels[height]) - 1

    for tree in batch:
        place(tree)
    h, c = model.leaf(torch.tensor([tree.word for tree, _ in levels[0]]))
    starts = [0]
    for level in levels[1:]:
        rows = torch.tensor([starts[at] + i for _, children in level for at, i in children])
        hs, cs = (state.index_select(0, rows).view(-1, 2, HIDDEN).unbind(1) for state in (h, c))
        new_h, new_c = model.branch(hs[0], cs[0], hs[1], cs[1])
        starts.append(len(h))
        h, c = torch.cat([h, new_h]), torch.cat([c, new_c])
    return model.logits(h), [tree.label for level in levels for tree, _ in level]


def torchfold_class() -> Any:
    """torchfold 0.1.0, given back the one name that PyTorch has since removed."""
    module = importlib.import_module("torchfold.torchfold")
    module.torch = types.SimpleNamespace(  # type: ignore[attr-defined]
        **{**vars(torch), "tensor": types.SimpleNamespace(_TensorBase=Tensor)}
    )
    warnings.filterwarnings("ignore", message="volatile")
    return module.Fold


def forward_for(mode: str) -> Callable[[TreeLstm, list[Tree]], tuple[Tensor, list[int]]]:
    if mode == "torchfold":
        return folded(torchfold_class())
    if mode == "foldspar":
        return folded(importlib.import_module("foldspar.fold").Fold)
    return {"tree": tree_by_tree, "hand": by_hand}[mode]


@torch.no_grad()
def root_accuracy(model: TreeLstm, trees: list[Tree]) -> float:
    right = sum(int(model.logits(encode(model, t, [])[0]).argmax()) == t.label for t in trees)
    return right / len(trees)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sst", type=Path, required=True, help="a folder with train.txt and dev.txt")
    parser.add_argument("--mode", choices=["tree", "torchfold", "hand", "foldspar"], default="hand")
    parser.add_argument("--trees", type=int, help="train on the first N trees only")
    parser.add_argument("--batch", type=int, default=25)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--infer", action="store_true", help="time the forward pass alone")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(args.seed)
    torch.sparse.check_sparse_tensor_invariants.disable()

    words: dict[str, int] = {}
    train = read_trees(args.sst / "train.txt", lambda w: words.setdefault(w, len(words) + 1))[: args.trees]
    dev = read_trees(args.sst / "dev.txt", lambda w: words.get(w, UNKNOWN_WORD))
    model, forward = TreeLstm(len(words) + 1), forward_for(args.mode)
    optimiser = torch.optim.Adagrad(model.parameters(), lr=LEARNING_RATE)

    start = time.perf_counter()
    for _ in range(args.epochs):
        total, nodes = 0.0, 0
        for picks in torch.randperm(len(train)).split(args.batch):
            with torch.set_grad_enabled(not args.infer):
                logits, labels = forward(model, [train[i] for i in picks.tolist()])
                loss = cross_entropy(logits, torch.tensor(labels), reduction="sum")
            if not args.infer:
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            total, nodes = total + loss.item(), nodes + len(labels)
    seconds = time.perf_counter() - start

    print(
        json.dumps(
            {
                "trees_per_second": args.epochs * len(train) / seconds,
                "loss": total / nodes,  # Mean per node over the last epoch.
                "dev_root_accuracy": root_accuracy(model, dev),
                "peak_resident_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            }
        )
    )


if __name__ == "__main__":
    main()
