"""One end of 4 KB round trips of a PyTorch tensor, by Gloo and by foldspar in turns. Rank 0 reports.

Usage: round_trip.py FILE RANK, where FILE is a new name that both ends give.
"""

import os
import statistics
import sys
from time import perf_counter
from typing import Any

import torch
import torch.distributed as dist

from foldspar import comm

ROUNDS, CALLS = 15, 300


def main() -> None:
    path, rank = sys.argv[1], int(sys.argv[2])
    # By default Gloo's polling thread preempts its caller, which on two cores makes it ten times slower.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[rank::2] or cores)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{path}", rank=rank, world_size=2)
    group, x, peer = comm.Group.local(path[-60:], rank, 2), torch.ones(1024), 1 - rank
    ways: dict[str, Any] = {
        "gloo": (lambda: dist.send(x, peer), lambda: dist.recv(x, peer)),
        "foldspar": (lambda: group.send(x, peer), lambda: group.recv(peer, out=x)),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, calls in ways.items():
            first, second = calls[rank], calls[peer]
            group.barrier()
            start = perf_counter()
            for _ in range(CALLS):
                first()
                second()
            times[name].append((perf_counter() - start) / CALLS)
    for name in ways if rank == 0 else ():
        print(f"{name}\t{statistics.median(times[name])}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
