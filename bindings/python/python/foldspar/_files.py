"""`save` and `load`. The module for archives is imported at its first use, to keep the import quick."""

from __future__ import annotations

import contextlib
import os
from typing import IO, Any

from . import _native, _types
from ._devices import find_device
from ._model import Model

__all__ = ["load", "save"]

File = str | os.PathLike[str] | IO[bytes]


def save(obj: Any, f: File) -> None:
    """Writes a tensor, or dicts, lists and tuples of tensors and plain values, as `torch.save` does.

    `torch.load` opens the file too. A path is replaced only once the whole file is written.
    """
    from . import _archive

    if not isinstance(f, str | os.PathLike):
        return _archive.write(obj, f)
    path = os.path.realpath(f)
    if not os.path.isdir(os.path.dirname(path)):
        raise RuntimeError(f"save: the folder of {os.fspath(f)} does not exist")
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as special:
            return _archive.write(obj, special)
    _archive.replace(path, obj)


def load(
    f: File,
    map_location: _types.Place | None = None,
    *,
    device: _types.Place | None = None,
    weights_only: bool = True,
    program: str | None = None,
    mmap: bool = True,
) -> Any:
    """Opens a `.pt2` file as a `Model`, or gives back what `save` or `torch.save` wrote. It needs no PyTorch.

    Tensors go to `device`, which PyTorch calls `map_location`, or else to the CPU. No code in the file is
    run, unless `weights_only` is off.

    `program` chooses in a `.pt2` package of several. A model's weights are mapped, so if its file may be
    overwritten while it lives, turn `mmap` off.
    """
    from . import _archive

    place = find_device(device or map_location or "cpu")
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        if not hasattr(file, "seek"):
            raise TypeError(f"load: got {type(f).__name__}; it takes a path, or an open file")
        if (folder := _archive.folder_of(file)) is not None:
            return _archive.read(file, folder, place, not weights_only)
    if not isinstance(f, str | os.PathLike):
        raise RuntimeError("load: the open file is not one that `save` wrote; for a model, give its path")
    return Model(_native.Model(os.fspath(f), program, mmap, place), place)
