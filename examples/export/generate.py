"""Writes DistilGPT-2 with a key-value cache, and its tokenizer, for the `generate` example.

Usage: generate.py FOLDER
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

NAME = "distilbert/distilgpt2"
LONGEST = 256


def export(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model = AutoModelForCausalLM.from_pretrained(NAME).eval()
    model.generation_config.update(use_cache=True, cache_implementation="static")
    cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=LONGEST)
    inputs = {"input_ids": torch.ones(1, 3, dtype=torch.int64), "cache_position": torch.arange(3)}
    tokens = torch.export.Dim("tokens", max=LONGEST)
    sizes = {"input_ids": {1: tokens}, "cache_position": {0: tokens}}
    torch.export.save(torch.export.export(cached, (), inputs, dynamic_shapes=sizes), folder / "model.pt2")
    AutoTokenizer.from_pretrained(NAME).backend_tokenizer.save(str(folder / "tokenizer.json"))


if __name__ == "__main__":
    export(Path(sys.argv[1]))
