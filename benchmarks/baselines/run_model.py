"""Runs an exported model on request, in ONNX Runtime or in PyTorch: `run_model.py RUNTIME FOLDER/NAME`.

Each line of input names a way to run it, and is answered with the seconds of one run. `OMP_NUM_THREADS`
is the number of threads.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache
from time import perf_counter

Run = Callable[[], object]


def onnx_runtime(stem: str) -> Callable[[str], Run]:
    import onnxruntime
    from safetensors.numpy import load_file

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(f"{stem}.onnx", options)
    inputs = load_file(f"{stem}.inputs.safetensors")
    return lambda _: lambda: session.run(None, inputs)


def pytorch(stem: str) -> Callable[[str], Run]:
    """The ways are `eager`, `channels-last`, which is eager too, and `inductor`."""
    import torch
    from safetensors.torch import load_file

    torch.set_grad_enabled(False)
    program = torch.export.load(f"{stem}.pt2")
    named = load_file(f"{stem}.inputs.safetensors")
    inputs = [named[name] for name in program.graph_signature.user_inputs]

    def prepare(way: str) -> Run:
        model, given = program.module(check_guards=False), inputs
        if way == "channels-last":
            model = (
                torch.export.load(f"{stem}.pt2")
                .module(check_guards=False)
                .to(memory_format=torch.channels_last)
            )
            given = [x.to(memory_format=torch.channels_last) for x in inputs]
        if way == "inductor":
            # Code that serves any number of threads is compiled once, and then found in the cache.
            model = torch.compile(model, options={"freezing": True, "cpp.dynamic_threads": True})
        return lambda: model(*given)

    return prepare


def main() -> None:
    runtime, stem = sys.argv[1:]
    prepare = cache({"onnxruntime": onnx_runtime, "pytorch": pytorch}[runtime](stem))
    for line in sys.stdin:
        run = prepare(line.strip())
        start = perf_counter()
        run()
        print(perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
