"""Exports real models as NAME.pt2, with NAME.inputs.safetensors and PyTorch's NAME.outputs.safetensors.

python export_models.py DIR [NAME ...] [--batch N] [--dynamic] [--onnx]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

Example = tuple[nn.Module, dict[str, Tensor]]
TOKENS = 128


class Text(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.inner(input_ids=input_ids, attention_mask=attention_mask)[0]


class Signal(nn.Module):
    """A model of one float input, such as an image or a spectrogram."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        out = self.inner(x)
        return out if isinstance(out, Tensor) else out[0]


def vision(name: str, batch: int) -> Example:
    """A torchvision architecture with seeded weights and batch-norm statistics that fit them."""
    import torchvision

    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
        if isinstance(module, nn.Linear) and not module.weight.any():
            nn.init.normal_(module.weight, std=0.02)  # A zero head would hide every error.
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return Signal(model), {"x": torch.randn(batch, 3, 224, 224)}


def resnet50(batch: int) -> Example:
    import torchvision
    from huggingface_hub import hf_hub_download

    model = torchvision.models.resnet50()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    return Signal(model), {"x": torch.randn(batch, 3, 224, 224)}


def text(loader: str, repo: str, batch: int, **config: bool) -> Example:
    import transformers

    model = getattr(transformers, loader).from_pretrained(repo, dtype=torch.float32, **config)
    return with_tokens(model, batch)


def with_tokens(model: nn.Module, batch: int) -> Example:
    mask = torch.ones(batch, TOKENS, dtype=torch.int64)
    mask[0, -TOKENS // 8 :] = 0
    return Text(model), {"input_ids": torch.randint(1000, 20000, (batch, TOKENS)), "attention_mask": mask}


def whisper_encoder(batch: int) -> Example:
    import transformers

    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", dtype=torch.float32)
    return Signal(model.encoder), {"x": torch.randn(batch, 80, 3000)}


MODELS: dict[str, Callable[[int], Example]] = {
    "resnet50": resnet50,
    "mobilenet_v2": lambda n: vision("mobilenet_v2", n),
    "squeezenet1_1": lambda n: vision("squeezenet1_1", n),
    "vit_b_16": lambda n: vision("vit_b_16", n),
    "distilbert": lambda n: text(
        "AutoModelForSequenceClassification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", n
    ),
    "minilm": lambda n: text("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", n),
    "distilgpt2": lambda n: text("AutoModelForCausalLM", "distilbert/distilgpt2", n, use_cache=False),
    "whisper_encoder": whisper_encoder,
}


def export(name: str, example: Example, folder: Path, dynamic: bool, onnx: bool) -> None:
    model, inputs = example[0].eval(), example[1]
    args = tuple(inputs.values())
    shapes = [{axis: torch.export.Dim.AUTO for axis in range(x.dim())} for x in args] if dynamic else None
    with torch.no_grad():
        program = torch.export.export(model, args, dynamic_shapes=shapes)
        save_file({"0": model(*args).contiguous()}, folder / f"{name}.outputs.safetensors")
    save_file(inputs, folder / f"{name}.inputs.safetensors")
    torch.export.save(program, folder / f"{name}.pt2")
    if onnx:
        torch.onnx.export(program, f=folder / f"{name}.onnx", external_data=False, verbose=False)


def main(models: dict[str, Callable[[int], Example]]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(models)}")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--dynamic", action="store_true", help="sizes may vary; needs --batch 2 or more")
    parser.add_argument("--onnx", action="store_true", help="also write NAME.onnx, for ONNX Runtime")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names or models:
        torch.manual_seed(0)
        export(name, models[name](args.batch), args.folder, args.dynamic, args.onnx)
        print(name, flush=True)


if __name__ == "__main__":
    main(MODELS)
