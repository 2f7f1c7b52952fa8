"""The files of `torch.save`: a zip archive of a pickle, and of the bytes of its tensors."""

from __future__ import annotations

import collections
import io
import os
import pickle
import struct
import zipfile
from typing import IO, Any

from . import _types
from ._creation import element_bytes, from_bytes, type_stem
from ._native import Tensor

_STORAGES = {f"{type_stem(dtype)}Storage": dtype for dtype in _types.DTYPES.values()}
# PyTorch maps entries that start at a multiple of this.
_ALIGNMENT = 64


def _plain(value: object) -> bytes:
    """The instructions that push `value`. Protocol 2 is the one that `torch.load` trusts."""
    return pickle.dumps(value, 2)[2:-1]


def _name(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _call(module: str, name: str, *args: bytes) -> bytes:
    return _name(module, name) + _tuple(*args) + pickle.REDUCE


class _Writer:
    """`pickle` names only what it can import, so this writes the containers, and leaves it the rest."""

    def __init__(self) -> None:
        # The key of each tensor's entry, by its identity.
        self.tensors: dict[int, tuple[str, Tensor]] = {}

    def instructions(self, value: Any) -> bytes:
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, _types.dtype):
            return _name(*str(value).split("."))
        if isinstance(value, _types.device):
            return _call("torch", "device", _plain(str(value)))
        if isinstance(value, _types.Size):
            return _call("torch", "Size", _plain(tuple(value)))
        if isinstance(value, dict):
            start = _plain(collections.OrderedDict() if isinstance(value, collections.OrderedDict) else {})
            return start + self._marked(x for pair in value.items() for x in pair) + pickle.SETITEMS
        if isinstance(value, list):
            return pickle.EMPTY_LIST + self._marked(value) + pickle.APPENDS
        return self._marked(value) + pickle.TUPLE if isinstance(value, tuple) else _plain(value)

    def _marked(self, items: Any) -> bytes:
        return pickle.MARK + b"".join(map(self.instructions, items))

    def _tensor(self, x: Tensor) -> bytes:
        key, _ = self.tensors.setdefault(id(x), (str(len(self.tensors)), x))
        kind = _name("torch", f"{type_stem(x.dtype)}Storage")
        storage = _tuple(_plain("storage"), kind, *map(_plain, (key, "cpu", x.numel()))) + pickle.BINPERSID
        strides = tuple(x.shape[at + 1 :].numel() for at in range(x.ndim))
        rest: Any = 0, tuple(x.shape), strides, x.requires_grad, collections.OrderedDict()
        return _call("torch._utils", "_rebuild_tensor_v2", storage, *map(_plain, rest))


def write(value: Any, file: IO[bytes]) -> None:
    writer = _Writer()
    text = pickle.PROTO + b"\x02" + writer.instructions(value) + pickle.STOP
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in ("data.pkl", text), ("byteorder", b"little"), ("version", b"3\n"):
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
        for key, tensor in writer.tensors.values():
            entry = zipfile.ZipInfo(f"archive/data/{key}")
            # The fixed part of a header, the start of the padding, and the sizes in 64 bits.
            gap = -(archive.start_dir + 30 + len(entry.filename) + 4 + 20) % _ALIGNMENT
            entry.extra = struct.pack("<2sH", b"FB", gap) + bytes(gap)
            with archive.open(entry, "w", force_zip64=True) as out:
                out.write(element_bytes(tensor))


def _tensor(
    storage: Tensor,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool,
    _hooks: object,
    lazy: Any = None,
) -> Tensor:
    view = storage.as_strided(shape, strides, offset) if all(shape) else storage.new_zeros(shape)
    view = view.conj() if lazy and lazy.get("conj") else view
    return (-view if lazy and lazy.get("neg") else view).detach().requires_grad_(requires_grad)


def _parameter(data: Tensor, requires_grad: bool, *_: object) -> Tensor:
    return data.requires_grad_(requires_grad)


def _latin(text: str, encoding: str) -> bytes:
    """How protocol 2 spells bytes."""
    return text.encode("latin1")


# All that a file may call.
_KNOWN: dict[tuple[str, str], Any] = {
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): _parameter,
    ("torch._utils", "_rebuild_parameter_with_state"): _parameter,
    ("torch", "Size"): _types.Size,
    ("torch", "device"): _types.device,
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("collections", "Counter"): collections.Counter,
    ("_codecs", "encode"): _latin,
    ("__builtin__", "bytes"): lambda: b"",
    ("__builtin__", "set"): set,
    ("__builtin__", "complex"): complex,
}


class _Reader(pickle.Unpickler):
    def __init__(
        self, archive: zipfile.ZipFile, folder: str, device: _types.device, is_trusted: bool
    ) -> None:
        self._archive, self._folder, self._device, self._is_trusted = archive, folder, device, is_trusted
        self._storages: dict[str, Tensor] = {}
        if f"{folder}/byteorder" in archive.namelist() and self._entry("byteorder") != b"little":
            raise RuntimeError("load: the file is big-endian; save it again on this machine")
        super().__init__(io.BytesIO(self._entry("data.pkl")))

    def _entry(self, name: str) -> bytes:
        entry = self._archive.getinfo(f"{self._folder}/{name}")
        # So no small file can ask for much memory.
        if entry.compress_type != zipfile.ZIP_STORED:
            raise RuntimeError(f"load: {name} is compressed, which `save` never does; save the file again")
        return self._archive.read(entry)

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and (dtype := _STORAGES.get(name) or _types.DTYPES.get(name)):
            return dtype
        if known := _KNOWN.get((module, name)):
            # A function of its own, since a pickle can set the attributes of what it names.
            return lambda *args: known(*args)
        if not self._is_trusted:
            cure = "if you trust the file to run any code, pass `weights_only=False`"
            raise pickle.UnpicklingError(f"load: the file names {module}.{name}; {cure}")
        return super().find_class(module, name)

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, key, _, count = reference
        if key not in self._storages:
            self._storages[key] = from_bytes(self._entry(f"data/{key}"), dtype, [count], self._device)
        return self._storages[key]


def folder_of(file: IO[bytes]) -> str | None:
    """The folder that has all the entries, if `torch.save` or `save` wrote `file`."""
    try:
        with zipfile.ZipFile(file) as archive:
            paths = [name.split("/", 1) for name in archive.namelist()]
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return None
    return next((path[0] for path in paths if path[1:] == ["data.pkl"]), None)


def read(file: IO[bytes], folder: str, device: _types.device, is_trusted: bool) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            return _Reader(archive, folder, device, is_trusted).load()
    except (zipfile.BadZipFile, AttributeError, EOFError, LookupError, TypeError, ValueError) as error:
        raise RuntimeError(f"load: the file is damaged ({error})") from error


def replace(path: str, value: Any) -> None:
    """Writes beside `path` and then renames, so that the old file outlives any failure."""
    draft = f"{path}.{os.urandom(4).hex()}.part"
    try:
        with open(draft, "xb") as file:
            write(value, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)
