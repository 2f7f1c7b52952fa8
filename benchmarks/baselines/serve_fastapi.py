"""Serves one exported model from FastAPI and uvicorn, with dynamic batching: `serve_fastapi.py FILE PORT`.

It reads and writes the binary form of the Open Inference Protocol. The model's name in the path is the most
requests in a batch, so that one process can be tried at several. `OMP_NUM_THREADS` is the number of threads.
"""

from __future__ import annotations

import asyncio
import json
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, Request, Response
from torch import Tensor

LENGTH = "inference-header-content-length"
DTYPES = {"FP32": "float32", "INT64": "int64"}


class Batcher:
    """Runs whatever is waiting as one batch, on a thread of its own, and never waits for more."""

    def __init__(self, path: str) -> None:
        self.model = torch.export.load(path).module(check_guards=False).to(memory_format=torch.channels_last)
        self.waiting: deque[tuple[list[Tensor], asyncio.Future[bytes]]] = deque()
        self.thread = ThreadPoolExecutor(1)
        self.task: asyncio.Task[None] | None = None

    async def answer(self, inputs: list[Tensor], max_batch: int) -> bytes:
        future: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self.waiting.append((inputs, future))
        if self.task is None or self.task.done():
            self.task = asyncio.create_task(self.drain(max_batch))
        return await future

    async def drain(self, max_batch: int) -> None:
        while self.waiting:
            batch = [self.waiting.popleft() for _ in range(min(max_batch, len(self.waiting)))]
            requests = [inputs for inputs, _ in batch]
            answers = await asyncio.get_running_loop().run_in_executor(self.thread, self.run, requests)
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result(answer)

    @torch.inference_mode()
    def run(self, requests: list[list[Tensor]]) -> list[bytes]:
        joined = [torch.cat(parts) for parts in zip(*requests, strict=True)]
        inputs = [x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x for x in joined]
        parts = self.model(*inputs).split([len(request[0]) for request in requests])
        return [part.numpy().tobytes() for part in parts]


app = FastAPI()
batcher = Batcher(sys.argv[1])


@app.get("/v2/health/ready")
async def ready() -> Response:
    return Response()


@app.post("/v2/models/{max_batch}/infer")
async def infer(max_batch: int, request: Request) -> Response:
    body, offset = bytearray(await request.body()), int(request.headers[LENGTH])
    inputs = []
    for given in json.loads(body[:offset])["inputs"]:
        size = given["parameters"]["binary_data_size"]
        array = np.frombuffer(memoryview(body)[offset : offset + size], DTYPES[given["datatype"]])
        inputs.append(torch.from_numpy(array.reshape(given["shape"])))
        offset += size
    answer = await batcher.answer(inputs, max_batch)
    head = json.dumps(
        {"outputs": [{"name": "output_0", "parameters": {"binary_data_size": len(answer)}}]}
    ).encode()
    return Response(head + answer, headers={LENGTH: str(len(head))}, media_type="application/octet-stream")


if __name__ == "__main__":
    uvicorn.run(
        app, port=int(sys.argv[2]), log_level="warning", access_log=False, loop="uvloop", http="httptools"
    )
