"""Fills a folder with the first inputs for a fuzz target, most of them from the files of the test suite.

Usage: fuzz_seeds.py TARGET FOLDER
"""

import gzip
import json
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

TESTS = Path(__file__).parents[1] / "crates/foldspar/tests"

# In the order of `DType::ALL`, each with its size and two elements in JSON.
DATATYPES = [
    ("BOOL", 1, "true, false"),
    ("UINT8", 1, "0, 255"),
    ("INT8", 1, "-128, 1"),
    ("INT16", 2, "-1, 300"),
    ("INT32", 4, "1, 2"),
    ("INT64", 8, "9223372036854775807, -0"),
    ("FP16", 2, "0.5, 65504"),
    ("BF16", 2, "1, -2.5"),
    ("FP32", 4, "NaN, -Infinity"),
    ("FP64", 8, "1e-320, 1.5E+3"),
    ("COMPLEX64", 8, "1, 2"),
    ("COMPLEX128", 16, "1, 2"),
]


def files(*patterns: str) -> Iterator[bytes]:
    return (path.read_bytes() for pattern in patterns for path in sorted(TESTS.glob(pattern)))


def graphs() -> Iterator[bytes]:
    ends = "models/model.json", "/model_weights_config.json", "/model_constants_config.json"
    for path in sorted(TESTS.glob("golden/*/*.pt2")):
        with zipfile.ZipFile(path) as archive:
            texts = [archive.read(name) for end in ends for name in archive.namelist() if name.endswith(end)]
        if len(texts) == len(ends):
            yield b"\0".join(texts)


def formulas() -> Iterator[bytes]:
    for texts in graphs():
        graph = texts.split(b"\0")[0].decode()
        program = json.loads(graph)
        subject = max(program["range_constraints"], key=len, default="")
        for size in sorted(set(re.findall(r'"expr_str": "([^"]*)"', graph))):
            for guard in program["guards_code"] or [""]:
                yield f"{size}\n{subject}\n{guard}".encode()


def requests() -> Iterator[bytes]:
    wishes = (
        '"id": "a\\u00e9", "parameters": {"timeout": 9000000, "binary_data_output": true}, '
        '"outputs": [{"name": "y", "parameters": {"classification": 1, "binary_data": false}}]'
    )
    for at, (datatype, size, pair) in enumerate(DATATYPES):
        x = f'"name": "x", "datatype": "{datatype}", "shape": [2, 2]'
        other = f'"name": "other", "datatype": "{datatype}", "shape": [2, 0, 3], "data": []'
        nested = f'{{"inputs": [{{{x}, "data": [[{pair}], [{pair}]]}}]}}'.encode()
        flat = f'{{"inputs": [{{{x}, "data": [{pair}, {pair}]}}, {{{other}}}], {wishes}}}'.encode()
        binary = f'{{"inputs": [{{{x}, "parameters": {{"binary_data_size": {4 * size}}}}}]}}'.encode()
        elements = b"\0" + b"\1" * (4 * size)
        bodies = (0, nested), (1, flat), (0, binary + elements), (0, elements)
        for form, body in *bodies, (2, gzip.compress(nested, 0)), (4, zlib.compress(nested, 0)):
            yield bytes([at, form]) + body


def messages() -> Iterator[bytes]:
    def frame(dtype: int, *rest: int) -> bytes:
        words = 7, dtype, 2, 2, 3, 0, 0, *rest
        return struct.pack(f"={1 + len(words)}q", 1 + len(words), *words)

    for at, (_, size, _) in enumerate(DATATYPES):
        yield (frame(at, 0) + b"\1" * (6 * size)) * 2
        yield frame(at, 1, 4096, 0, 3, 1) + frame(at, 3, 4096, 5, -1, 2)


SEEDS: dict[str, Callable[[], Iterable[bytes]]] = {
    "checkpoint": lambda: files("stored/*.safetensors"),
    "formula": formulas,
    "graph": graphs,
    "index": lambda: files("golden/files/*.json"),
    "message": messages,
    "npy": lambda: files("golden/files/*.npy"),
    "pickle": lambda: files("golden/files/*_legacy.pt", "golden/files/*.pkl"),
    "pt2": lambda: files("golden/*/*.pt2"),
    "request": requests,
    "safetensors": lambda: files("golden/files/*.safetensors", "stored/*.safetensors"),
    "zip": lambda: files("golden/files/*.npz", "golden/files/*.pt"),
}


def main() -> None:
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for at, seed in enumerate(SEEDS[target]()):
        (folder / f"seed-{at}").write_bytes(seed)


if __name__ == "__main__":
    main()
