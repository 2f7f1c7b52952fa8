"""Writes the files in `../files` with PyTorch, NumPy and safetensors, and records what each holds."""

import argparse
import collections
import fractions
import io
import json
import pickle
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from recorder import encode, rand, recorded
from torch import Tensor, nn

FILES = Path(__file__).parent.parent / "files"
FILES.mkdir(exist_ok=True)
torch.manual_seed(0)
warnings.simplefilter("ignore")

WIDENED = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}
NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def sample(dtype: torch.dtype) -> Tensor:
    if dtype.is_complex or dtype.is_floating_point:
        return rand(2, 3, dtype=dtype)
    return torch.tensor([[0, 1, 40000], [7, 0, -3 if dtype.is_signed else 3_000_000_000]]).to(dtype)


TYPES = {name: sample(getattr(torch, name)) for name in [*NAMES.split(), "uint16", "uint32", "uint64"]}
TYPES |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3), "größe/ü": torch.ones(1)}


def without(*names: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in TYPES.items() if name not in names}


def holds(file: str, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    encoded = {name: encode(x.to(WIDENED.get(x.dtype, x.dtype)).resolve_neg()) for name, x in tensors.items()}
    recorded.append({"file": file, "tensors": encoded, "metadata": metadata or {}})


def refused(file: str, *words: str) -> None:
    recorded.append({"file": file, "error": words})


def safetensors_files() -> None:
    tensors = without("complex128")
    safetensors.torch.save_file(tensors, FILES / "types.safetensors", {"format": "pt"})
    holds("types.safetensors", tensors, {"format": "pt"})
    shards = {"shard-1.safetensors": ["int8", "float32"], "shard-2.safetensors": ["bool"]}
    for file, names in shards.items():
        safetensors.torch.save_file({name: TYPES[name] for name in names}, FILES / file)
    places = {name: file for file, names in shards.items() for name in names}
    index = {"metadata": {"total_size": 36}, "weight_map": places}
    (FILES / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    holds("model.safetensors.index.json", {name: TYPES[name] for name in places})
    safetensors.torch.save_file({"w": torch.ones(2).to(torch.float8_e4m3fn)}, FILES / "float8.safetensors")
    refused("float8.safetensors", '"w"', "F8_E4M3")


def numpy_files() -> None:
    tensors = without("bfloat16")
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in tensors.items()}
    np.savez(FILES / "types.npz", **arrays)
    holds("types.npz", tensors)
    turned: dict[str, Any] = {
        name: x.astype(x.dtype.newbyteorder(">"), order="F") for name, x in arrays.items()
    }
    # With the limit lowered, a small archive gets the records of one over 4 GB.
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 1):
        np.savez_compressed(FILES / "big_fortran_zip64.npz", **turned)
    holds("big_fortran_zip64.npz", tensors)
    cube = rand(2, 3, 4)
    for version, order, dtype in [(1, "C", "<f4"), (2, "F", "<f4"), (3, "F", ">f4")]:
        with open(FILES / f"version{version}.npy", "wb") as file:
            array = cube.numpy().astype(dtype)
            np.lib.format.write_array(file, np.asfortranarray(array) if order == "F" else array, (version, 0))
        holds(f"version{version}.npy", {"tensor": cube})
    others = {
        "objects": (np.array([{}]), "pickled"),
        "text": (np.array(["a"]), "<U1"),
        "records": (np.zeros(1, "f4,i2"), "records"),
    }
    for name, (array, word) in others.items():
        np.save(FILES / f"{name}.npy", array)
        refused(f"{name}.npy", word)


def save(value: object, file: str, legacy: bool = False, protocol: int = 2) -> str:
    torch.save(value, FILES / file, pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy)
    return file


def views() -> dict[str, Tensor]:
    base, z = torch.arange(6.0).view(2, 3), TYPES["complex64"]
    tagged = torch.ones(2)
    vars(tagged)["note"] = "an attribute"
    return {
        "base": base,
        "tied": base,
        "strided": nn.Parameter(base.t()[1:]),
        "expanded": base[1, 1].expand(2, 2),
        "conj": z.conj(),
        "neg": torch._neg_view(base),
        "tagged": tagged,
    }


def trained(optimizer_class: Any, **options: Any) -> dict[str, Any]:
    """A checkpoint after two steps, and the weights after one more. The loss is a sum of squares."""
    model, x = nn.Linear(3, 2), rand(4, 3)
    optimizer = optimizer_class(model.parameters(), lr=0.03, **options)
    buffer = io.BytesIO()
    for step in range(3):
        if step == 2:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, buffer)
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()
    return dict(torch.load(io.BytesIO(buffer.getvalue())), x=x, after=model.state_dict())


def torch_files() -> None:
    holds(save(TYPES, "types.pt"), TYPES)
    old_types = without("uint16", "uint32", "uint64")
    holds(save(old_types, "types_legacy.pt", legacy=True), old_types)
    holds(save(TYPES["float32"], "lone.pt"), {"tensor": TYPES["float32"]})
    holds(save(views(), "views.pt"), views())
    holds(save(views(), "views_legacy.pt", legacy=True, protocol=4), views())
    with mock.patch.object(torch.serialization, "location_tag", lambda _: "cuda:0"):
        holds(save([TYPES["float16"]], "cuda.pt"), {"0": TYPES["float16"]})
    with mock.patch.object(sys, "byteorder", "big"):
        save(torch.from_numpy(TYPES["float32"].numpy().byteswap()), "big_endian.pt")
    holds("big_endian.pt", {"tensor": TYPES["float32"]})

    model = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1))
    array = np.asfortranarray(TYPES["int16"].numpy())
    checkpoint = {
        "model": model.state_dict(),
        "epoch": 3,
        "seed": -(2**70),
        "best": np.float64(0.25),
        "args": argparse.Namespace(lr=1e-3, name="rün", betas=(0.9, 0.99), resume=None, out=Path("runs")),
        "history": [{"ok": True}, (TYPES["scalar"],)],
        "array": array,
        "milestones": collections.Counter([30]),
        "extras": {
            "size": torch.Size([2]),
            "dtype": torch.half,
            "device": torch.device("cpu"),
            "set": {1},
            "bytes": b"\xff",
        },
        "version": torch.torch_version.TorchVersion("2.0"),
    }
    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    tensors |= {"history.1.0": TYPES["scalar"], "array": TYPES["int16"]}
    metadata = {
        "epoch": "3", "seed": str(-(2**70)), "best": "0.25", "args.lr": "0.001", "args.name": "rün",
        "args.betas": "[0.9, 0.99]", "args.resume": "null", "history.0.ok": "true", "milestones.30": "1",
        "extras.size": "[2]", "extras.dtype": "torch.float16", "extras.set": "[1]", "version": "2.0",
    }  # fmt: skip
    for protocol in range(2, 6):
        holds(save(checkpoint, f"protocol{protocol}.pt", protocol=protocol), tensors, metadata)

    save(trained(torch.optim.Adam), "adam.pt")
    save(trained(torch.optim.SGD, momentum=0.9, dampening=0.5), "sgd.pt")
    refused(save(model[0], "model.pt"), "whole pickled model", "state_dict()")
    refused(
        save({"w": TYPES["scalar"], "ratio": fractions.Fraction(1, 2)}, "object.pt"),
        "fractions.Fraction",
        "never run",
    )
    refused(save(torch.eye(2).to_sparse(), "sparse.pt"), "sparse")
    # This PyTorch no longer writes TorchScript, so the record that marks such a file is added to a plain one.
    with zipfile.ZipFile(FILES / save({}, "script.pt"), "a") as archive:
        archive.writestr(zipfile.ZipInfo("script/constants.pkl"), pickle.dumps((), 2))
    refused("script.pt", "TorchScript", "state_dict()")
    (FILES / "plain.pkl").write_bytes(pickle.dumps({"a": 1}))
    refused("plain.pkl", "torch.save")


safetensors_files()
numpy_files()
torch_files()
