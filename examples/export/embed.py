"""Writes MiniLM and its tokenizer for the `embed` example. Usage: embed.py FOLDER"""

import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LONGEST = 256


def export(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ids = torch.ones(2, 8, dtype=torch.int64)
    inputs = {"input_ids": ids, "attention_mask": ids.clone()}
    sizes = {0: torch.export.Dim("sentences"), 1: torch.export.Dim("tokens", max=LONGEST)}
    model = AutoModel.from_pretrained(NAME).eval()
    program = torch.export.export(model, (), inputs, dynamic_shapes=dict.fromkeys(inputs, sizes))
    torch.export.save(program, folder / "model.pt2")

    tokenizer = AutoTokenizer.from_pretrained(NAME).backend_tokenizer
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST)
    tokenizer.save(str(folder / "tokenizer.json"))


if __name__ == "__main__":
    export(Path(sys.argv[1]))
