"""Times `torch.compile` on a model: `compile_model.py NAME BACKEND`. It prints named figures.

With foldspar's backend it also times warm calls, in turn with those of the same model as a `.pt2` file.
"""

from __future__ import annotations

import gc
import statistics
import sys
import tempfile
from collections.abc import Callable
from time import perf_counter, process_time

import torch
from export_models import MODELS

import foldspar

# Pairs of warm calls are timed until there are this many, and this many seconds have passed.
ROUNDS, SECONDS = 7, 3


def seconds(work: Callable[[], object], clock: Callable[[], float] = perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


@torch.no_grad()
def main(name: str, backend: str) -> None:
    torch.manual_seed(0)
    model, named = MODELS[name](1)
    inputs = tuple(named.values())
    compiled = torch.compile(model.eval(), backend=backend)
    print(f"first\t{seconds(lambda: compiled(*inputs))}")
    if backend != "foldspar":
        return
    want = model(*inputs)
    print(f"error\t{((compiled(*inputs) - want).abs().max() / want.abs().max()).item()}")
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(model, inputs), f"{folder}/model.pt2")
        loaded = foldspar.load(f"{folder}/model.pt2")
        # The export leaves garbage that shares the weights, and then the backend reads them on each call.
        gc.collect()
        loaded(*inputs)
        compiled(*inputs)
        # On one thread, the processor's time is the same figure without the noise of other programs.
        clock = process_time if foldspar.get_num_threads() == 1 else perf_counter
        rounds: list[tuple[float, float]] = []
        end = perf_counter() + SECONDS
        while len(rounds) < ROUNDS or perf_counter() < end:
            rounds.append(
                (seconds(lambda: compiled(*inputs), clock), seconds(lambda: loaded(*inputs), clock))
            )
    print(f"warm\t{statistics.median(ours for ours, _ in rounds)}")
    print(f"against the file\t{statistics.median(ours / file for ours, file in rounds)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
