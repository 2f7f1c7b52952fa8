"""DistilGPT-2 with a key-value cache, which takes a prompt and then one token at a time.

python decode.py DTYPE PROMPT TOKENS           answers each line of input with PyTorch's seconds a token
python decode.py DTYPE PROMPT TOKENS OUT.pt2   exports the model
"""

from __future__ import annotations

import sys
from time import perf_counter

import torch
from transformers import AutoModelForCausalLM
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache


def export(model: torch.nn.Module, longest: int, path: str) -> None:
    cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=longest)
    inputs = {"input_ids": torch.ones(1, 3, dtype=torch.int64), "cache_position": torch.arange(3)}
    tokens = torch.export.Dim("tokens", max=longest)
    sizes = {"input_ids": {1: tokens}, "cache_position": {0: tokens}}
    torch.export.save(torch.export.export(cached, (), inputs, dynamic_shapes=sizes), path)


@torch.inference_mode()
def seconds_per_token(model: torch.nn.Module, prompt: int, tokens: int) -> float:
    output = model(torch.arange(1000, 1000 + prompt)[None], logits_to_keep=1)
    start = perf_counter()
    for _ in range(tokens):
        output = model(output.logits[:, -1:].argmax(-1), past_key_values=output.past_key_values)
    return (perf_counter() - start) / tokens


def main() -> None:
    dtype, prompt, tokens = getattr(torch, sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=dtype).eval()
    if paths := sys.argv[4:]:
        model.generation_config.update(use_cache=True, cache_implementation="static")
        export(model, prompt + tokens, paths[0])
    else:
        for _ in sys.stdin:
            print(seconds_per_token(model, prompt, tokens), flush=True)


if __name__ == "__main__":
    main()
