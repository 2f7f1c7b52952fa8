"""Generators of random numbers. A seed repeats the numbers, but they are not PyTorch's."""

from __future__ import annotations

import os
from typing import Self

from . import _native, _types
from ._creation import tensor
from ._devices import find_device
from ._native import Tensor

# fmt: off
__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state",
]
# fmt: on

# That of a new generator in PyTorch.
_FIRST_SEED = 67280421310721


def _unsigned(seed: int) -> int:
    if not -(2**63) <= int(seed) < 2**64:
        raise _types.RangeError(f"manual_seed: got {seed}; it must fit in 64 bits")
    return int(seed) % 2**64


class Generator(_native.Source):
    """A sequence of random numbers of its own, for the `generator` keyword. It serves any device."""

    def __new__(cls, device: _types.Place = "cpu") -> Self:
        return super().__new__(cls)

    def __init__(self, device: _types.Place = "cpu") -> None:
        self.device = find_device(device)
        self._start((_FIRST_SEED, 0))

    def manual_seed(self, seed: int) -> Self:
        """Starts the sequence of `seed`."""
        self._seek((_unsigned(seed), 0))
        return self

    def seed(self) -> int:
        """Starts the sequence of a random seed, and returns that."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed of its sequence."""
        return self._position()[0]

    def get_state(self) -> Tensor:
        """Where it is in its sequence, as bytes for `set_state`."""
        content = b"".join(word.to_bytes(8, "little") for word in self._position())
        return tensor(list(content), dtype=_types.uint8, device="cpu")

    def set_state(self, new_state: Tensor) -> Self:
        """Goes back to where `get_state` found it."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not _types.uint8:
            raise TypeError(f"set_state: got {type(new_state).__name__}; it takes a tensor of uint8")
        if new_state.shape != (16,):
            raise RuntimeError(f"set_state: got {list(new_state.shape)}; it takes what `get_state` gave")
        self._seek([int.from_bytes(word, "little") for word in new_state.view(2, 8).tolist()])
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, (self.device,), self.get_state()

    def __setstate__(self, state: Tensor) -> None:
        self.set_state(state)


class _Default(Generator):
    """The generator of calls that name none. Each thread has its own position in it."""

    def __init__(self) -> None:
        self.device = _types.device("cpu")

    def manual_seed(self, seed: int) -> Self:
        _native.manual_seed(_unsigned(seed))
        return self


default_generator: Generator = _Default()


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator, and returns it."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Gives the default generator a random seed, and returns that."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed of the default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the default generator."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Puts the default generator back where `get_rng_state` found it."""
    default_generator.set_state(new_state)
