"""Checks that NumPy and safetensors read what foldspar writes.

Usage: run the test `what_is_written_reads_back_in_its_order`, then `read_back.py DIR` with the directory
that it leaves under `target/tmp`.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

FILES = Path(__file__).parent / "files"


def main() -> None:
    directory = Path(sys.argv[1])
    want = torch.load(FILES / "types.pt")
    want |= {f"views.{name}": x for name, x in torch.load(FILES / "views.pt").items()}
    want["transposed"] = want["int16"].t()
    read = {"all.safetensors": safetensors.torch.load_file(directory / "all.safetensors")}
    for file in ["all.npz", "compressed.npz"]:
        read[file] = {name: torch.from_numpy(array) for name, array in np.load(directory / file).items()}
    for file, tensors in read.items():
        # Each format lacks one type.
        assert len(tensors) == len(want) - 1, file
        for name, tensor in tensors.items():
            assert tensor.tolist() == want[name].tolist(), (file, name)
            assert tensor.dtype == want[name].dtype or name.startswith("uint"), (file, name)
        print(f"{file}: {len(tensors)} tensors are right")


if __name__ == "__main__":
    main()
