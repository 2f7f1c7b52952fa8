import torch
from recorder import case, rand
from sweeps import DTYPES, every_dtype
from torch import tensor

every_dtype("to every type", lambda x: [x.detach().to(dtype) for dtype in DTYPES], [3], low=0)
case("to every type: wraps", lambda x: [x.to(dtype) for dtype in DTYPES], tensor([-1, 200, 70000, 2**31]))
case("to double", lambda x: x.double(), rand(3))
case("to complex", lambda x: x.to(torch.complex128), rand(3))
case("to double: complex", lambda x: x.double(), rand(3, dtype=torch.complex64))
case("conj", lambda x: x.conj() * x.conj().resolve_conj().flip(0), rand(3, dtype=torch.complex64))
case("channels last", lambda x: x.to(memory_format=torch.channels_last), rand(1, 2, 2, 3))
case("copy_", lambda x, y: (x * 2).copy_(y), rand(2, 3), rand(3, dtype=torch.float64))

case(
    "constants",
    lambda: [torch.zeros(2), torch.ones(()), *(torch.full([2], value) for value in (True, 3, 0.5, 1j))],
)
every_dtype("like", lambda x: [torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, 2.5)], [2])
case(
    "arange",
    lambda: [torch.arange(*row) for row in [(0, 5, 2), (5, -1, -3), (0, 1, 0.3), (2, 2, 1), (1, 1.3, 0.1)]],
)
case(
    "eye",
    lambda: [
        torch.eye(3),
        torch.eye(0),
        torch.eye(2, 4, dtype=torch.bool),
        torch.eye(4, 2, dtype=torch.int8),
    ],
)
case("linspace", lambda: [torch.linspace(-1, 2, steps) for steps in (0, 1, 2, 7)])
case("whole linspace", lambda: torch.linspace(0, 49, 50, dtype=torch.int64))
case("logspace", lambda: torch.logspace(-1, 2, 4, 3))
case("one_hot", lambda x: torch.nn.functional.one_hot(x, 4), tensor([[3, 0], [1, 1]]))
case("one_hot: 0-dim", lambda x: torch.nn.functional.one_hot(x, 4), tensor(2))
case("meshgrid", lambda *vectors: torch.meshgrid(vectors, indexing="ij"), rand(2), rand(), rand(3))
case(
    "triangle indices",
    lambda: [f(3, 4, k) for f in (torch.tril_indices, torch.triu_indices) for k in (-5, -1, 0, 2)],
)
