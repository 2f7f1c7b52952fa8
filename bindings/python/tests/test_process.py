"""Imports, threads, signals, forks and exit."""

from __future__ import annotations

import os
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch
from support import run_python

import foldspar


def test_importing_and_using_it_loads_no_framework() -> None:
    program = """
        import sys, foldspar
        foldspar.ones(2, requires_grad=True).sum().backward()
        print({"numpy", "torch", "jax", "tensorflow"} & set(sys.modules))
    """
    assert run_python(program) == "set()"


def test_tensors_that_are_shared_at_exit_do_no_harm() -> None:
    program = """
        import threading, numpy, foldspar
        borrowed = foldspar.from_dlpack(numpy.ones(3))
        cycle = [numpy.from_dlpack(borrowed), numpy.asarray(foldspar.ones(3)), borrowed.__dlpack__()]
        cycle.append(cycle)

        def work():
            while True:
                foldspar.from_dlpack(numpy.ones(1000)).exp()

        class Late:
            def __del__(self, x=foldspar.ones(1)):
                x.exp()

        late = Late()
        threading.Thread(target=work, daemon=True).start()
        print(borrowed.sum().item())
    """
    assert run_python(program) == "3.0"


def test_another_thread_runs_during_a_kernel() -> None:
    x, is_working, seen = foldspar.ones(600, 600), False, []
    begin = threading.Event()

    def look() -> None:
        begin.wait()
        seen.append(is_working)

    thread = threading.Thread(target=look)
    thread.start()
    interval = sys.getswitchinterval()
    # The other thread can now get the GIL only if this one gives it up.
    sys.setswitchinterval(1000)
    try:
        is_working = True
        begin.set()
        for _ in range(200):
            if not seen:
                x @ x
        is_working = False
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert seen == [True]


class Endless(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch._higher_order_ops.while_loop(lambda x: x.sum() > 0, lambda x: (x * 1,), (x,))[0]


def test_ctrl_c_stops_a_model_that_never_ends(tmp_path: Path) -> None:
    torch.export.save(torch.export.export(Endless(), (torch.zeros(2),)), tmp_path / "endless.pt2")
    model = foldspar.load(tmp_path / "endless.pt2")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            model(torch.ones(2))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert model(torch.zeros(2)).tolist() == [0, 0]


class Products(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 4

    def __getitem__(self, at: int) -> torch.Tensor:
        x = foldspar.full((300, 300), float(at))
        return torch.from_dlpack((x @ x)[0, 0].clone())


@pytest.mark.filterwarnings("ignore")
def test_a_forked_worker_runs_parallel_kernels() -> None:
    want = [Products()[at].item() for at in range(4)]
    loader = torch.utils.data.DataLoader(
        Products(), None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    assert [x.item() for x in loader] == want == [0, 300, 1200, 2700]
