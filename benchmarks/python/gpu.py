"""foldspar on a GPU through wgpu, beside PyTorch on the same GPU through CUDA.

python gpu.py [--foldspar BINARY] [--folder DIR]

It needs PyTorch with CUDA, torchvision and transformers, and no network. With `--foldspar`, a command
built elsewhere, it needs no Rust. Each case is exported and run by `foldspar bench`. On both sides the
inputs are on the GPU already, and a call is timed until the GPU has finished it.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import common
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

sys.path.append(str(common.BENCHMARKS / "baselines"))
import export_models  # type: ignore[import-not-found]

SIDE = 16384
# Each function's inputs, and how many times it reads or writes SIDE * SIDE floats.
STREAMS: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]], int]] = {
    "add": (lambda a, b: a + b, [(SIDE, SIDE)] * 2, 3),
    "add a row": (lambda a, b: a + b, [(SIDE, SIDE), (SIDE,)], 2),
    "gelu": (lambda a: nn.functional.gelu(a), [(SIDE, SIDE)], 2),
    "tanh": (lambda a: a.tanh(), [(SIDE, SIDE)], 2),
    "sum": (lambda a: a.sum(), [(2 * SIDE, 2 * SIDE)], 4),
    "sum of rows": (lambda a: a.sum(1), [(2 * SIDE, 2 * SIDE)], 4),
    "sum of columns": (lambda a: a.sum(0), [(2 * SIDE, 2 * SIDE)], 4),
    "max of rows": (lambda a: a.amax(1), [(2 * SIDE, 2 * SIDE)], 4),
}


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def example(name: str) -> tuple[nn.Module, dict[str, Tensor]]:
    """The architecture of one of the eight models, with seeded weights."""
    import transformers as hub

    torch.manual_seed(0)
    small = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    texts: dict[str, Callable[[], nn.Module]] = {
        "distilbert": lambda: hub.DistilBertForSequenceClassification(hub.DistilBertConfig()),
        "minilm": lambda: hub.BertModel(hub.BertConfig(**small)),
        "distilgpt2": lambda: hub.GPT2LMHeadModel(hub.GPT2Config(n_layer=6, use_cache=False)),
    }
    if name in texts:
        return export_models.with_tokens(texts[name](), 1)
    if name == "whisper_encoder":
        encoder = hub.WhisperModel(hub.WhisperConfig()).encoder
        return export_models.Signal(encoder), {"x": torch.randn(1, 80, 3000)}
    return export_models.vision(name, 1)


def export_model(name: str, folder: Path) -> None:
    torch.set_num_threads(2)
    if not (folder / f"{name}.pt2").exists():
        export_models.export(name, example(name), folder, dynamic=False, onnx=False)


def export_function(function: Callable[..., Tensor], inputs: list[Tensor], path: Path) -> Path:
    program = torch.export.export(Function(function), tuple(inputs))
    # foldspar then makes up inputs of these sizes, and the file stays small.
    program.example_inputs = None
    torch.export.save(program, path)
    return path


def peer_seconds(function: Callable[..., object], *inputs: Tensor) -> float:
    def call() -> None:
        function(*inputs)
        torch.cuda.synchronize()

    with torch.inference_mode():
        call()
        return common.time(0.3, call)


class Foldspar:
    def __init__(self, binary: Path) -> None:
        self.binary = binary

    def __call__(self, *words: str | Path) -> Any:
        return json.loads(subprocess.check_output([self.binary, *words, "--json"]).splitlines()[-1])

    def seconds(self, model: Path) -> float:
        figures = self("bench", model, "--device", "gpu", "--runs", "100", "--warmup", "20")
        if figures["fallbacks"]:
            raise SystemExit(f"part of {model.name} ran on the CPU")
        return figures["median_ms"] / 1000


def kernels(foldspar: Foldspar, folder: Path) -> None:
    def both(name: str, function: Callable[..., Tensor], shapes: list[tuple[int, ...]]) -> list[float]:
        inputs = [torch.randn(shape, device="cuda") for shape in shapes]
        path = export_function(function, inputs, folder / f"{name}.pt2")
        return [foldspar.seconds(path), peer_seconds(function, *inputs)]

    ours, theirs = both("matmul", lambda a, b: a @ b, [(4096, 4096), (4096, 4096)])
    rates = [f"{2 * 4096**3 / seconds / 1e12:.1f}" for seconds in (ours, theirs)]
    row = ["f32 matmul 4096", *rates, f"{theirs / ours:.2f}", common.verdict(theirs / ours >= 0.6)]
    common.print_table(["TFLOP/s", "foldspar", "cuBLAS", "ratio", "0.6"], [row])

    source, target = torch.randn(2, 2 * SIDE, SIDE, device="cuda")
    bandwidth = 2 * source.nbytes / peer_seconds(target.copy_, source)
    print(f"A copy by PyTorch moves {bandwidth / 1e9:.0f} GB/s, which is taken as the bandwidth.\n")
    rows = []
    for name, (function, shapes, passes) in STREAMS.items():
        shares = [4 * passes * SIDE**2 / seconds / bandwidth for seconds in both(name, function, shapes)]
        rows.append([name, *(f"{share:.0%}" for share in shares), common.verdict(shares[0] >= 0.8)])
    common.print_table(["share of bandwidth", "foldspar", "PyTorch", "80%"], rows)


def models(foldspar: Foldspar, folder: Path) -> None:
    names = list(export_models.MODELS)
    with ProcessPoolExecutor(len(names), get_context("spawn")) as pool:
        list(pool.map(export_model, names, [folder] * len(names)))
    rows = []
    for name in names:
        path, output = folder / f"{name}.pt2", folder / "output.safetensors"
        foldspar("run", path, "-d", "gpu", "-i", folder / f"{name}.inputs.safetensors", "-o", output)
        got, want = (load_file(file)["0"] for file in (output, folder / f"{name}.outputs.safetensors"))
        error = float((got - want).abs().max() / want.abs().max())
        model, inputs = example(name)
        theirs = peer_seconds(model.eval().cuda(), *(x.cuda() for x in inputs.values()))
        ours = foldspar.seconds(path)
        figures = [f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}", f"{error:.0e}"]
        rows.append([name, *figures, common.verdict(ours <= theirs and error <= 1e-3)])
    common.print_table(["ms at batch 1", "foldspar", "PyTorch eager", "ratio", "error", "1.0"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--foldspar", type=Path, help="the command; by default it is built")
    parser.add_argument("--folder", type=Path, help="where exports are kept; by default nowhere")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        print("Nothing was measured: PyTorch finds no CUDA GPU to compare with.")
        return
    foldspar = Foldspar((args.foldspar or common.build_command()).resolve())
    adapter = next((found for found in foldspar("devices")["devices"] if found["name"] == "gpu:0"), None)
    if adapter is None or adapter["software"]:
        raise SystemExit("foldspar finds no real GPU; install the Vulkan loader and the card's Vulkan driver")
    print(f"{adapter['product']} by {adapter['api']}; PyTorch {torch.__version__}\n")
    # Matrix products are in f32 by default. Convolutions keep PyTorch's best settings, TF32 included.
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        kernels(foldspar, folder)
        models(foldspar, folder)


if __name__ == "__main__":
    main()
