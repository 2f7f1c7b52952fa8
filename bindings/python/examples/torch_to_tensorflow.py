"""Sends a PyTorch tensor from one process to TensorFlow in another. Neither imports the other's library.

python torch_to_tensorflow.py                  two local processes, through shared memory
mpirun -n 2 python torch_to_tensorflow.py      any two machines, if foldspar was built with MPI
"""

import multiprocessing
import os

from foldspar import comm


def produce(group: comm.Group) -> None:
    import torch

    # In shared memory, a local process gets it with no copy.
    x = comm.share(torch.arange(6.0).reshape(2, 3))
    group.send(x, dst=1)
    answer = group.recv(src=1, out=torch.empty(2, 2))
    print(f"PyTorch got back {answer.tolist()}", flush=True)


def consume(group: comm.Group) -> None:
    import tensorflow as tf

    x = group.recv(src=0, framework="tensorflow")
    print(f"TensorFlow got {x.numpy().tolist()}", flush=True)
    group.send(tf.matmul(x, x, transpose_b=True), dst=0)


def play(group: comm.Group) -> None:
    with group:
        (produce, consume)[group.rank](group)


def join(name: str, rank: int) -> None:
    play(comm.Group.local(name, rank, size=2))


def main() -> None:
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return play(comm.Group.mpi())
    name = f"example {os.getpid()}"
    other = multiprocessing.get_context("spawn").Process(target=join, args=(name, 1))
    other.start()
    join(name, 0)
    other.join()


if __name__ == "__main__":
    main()
