"""Runs PyTorch on a GPU with one allocator, and reports its peak reserved bytes and the seconds taken.

Usage: cuda_memory.py ALLOCATOR [TRACE.csv]

ALLOCATOR is foldspar, pytorch or expandable. It replays the trace, or with none times a training step.
"""

import csv
import os
import statistics
import sys
from time import perf_counter

import torch

from foldspar import cuda


def replay(path: str) -> float:
    with open(path) as file:
        rows = list(csv.DictReader(file))
    live, start = {}, perf_counter()
    for row in rows:
        if row["op"] == "alloc":
            live[row["id"]] = torch.empty(int(row["bytes"]), dtype=torch.uint8, device="cuda")
        else:
            del live[row["id"]]
    return perf_counter() - start


def train() -> float:
    """The median seconds of a step of six transformer layers, on texts whose length changes."""
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer, times = torch.optim.AdamW(model.parameters()), []
    for _ in range(9):
        start, lengths = perf_counter(), (256, 384, 128, 512, 200)
        for length in lengths:
            optimizer.zero_grad()
            model(torch.randn(16, length, 768, device="cuda")).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()
        times.append((perf_counter() - start) / len(lengths))
    return statistics.median(times)


def main() -> None:
    allocator, *trace = sys.argv[1:]
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{allocator == 'expandable'}"
    if allocator == "foldspar":
        cuda.install_pytorch_allocator()
    torch.cuda.synchronize()
    print(f"seconds\t{replay(*trace) if trace else train()}")
    figures = cuda if allocator == "foldspar" else torch.cuda
    print(f"live\t{figures.max_memory_allocated()}\nreserved\t{figures.max_memory_reserved()}")


if __name__ == "__main__":
    main()
