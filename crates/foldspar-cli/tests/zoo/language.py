"""Models from `transformers`, each with a layer or two of width 32."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from cases import Call, Inputs, add

transformers.logging.set_verbosity_error()

# Each family has its own names for these, and takes the ones that it knows.
SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "embedding_size", "projection_dim", "dim"], 32),
    **dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 48),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size", "hidden_dim"], 24),
    **dict.fromkeys(["num_hidden_layers", "num_layers", "num_decoder_layers"], 1),
    **dict.fromkeys(["encoder_layers", "decoder_layers"], 1),
    **dict.fromkeys(["num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["num_local_experts", "num_experts", "n_routed_experts"], 4),
    **dict.fromkeys(["num_key_value_heads", "num_experts_per_tok"], 2),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1),
    **dict.fromkeys(["head_dim", "d_kv", "patch_size"], 8),
    **{"vocab_size": 99, "max_position_embeddings": 64, "image_size": 32, "use_cache": False},
}


def small(kind: str, **changes: Any) -> dict[str, Any]:
    default = transformers.AutoConfig.for_model(kind)
    known = {*default.to_dict(), *default.attribute_map}
    return {
        default.attribute_map.get(key, key): value for key, value in SMALL.items() if key in known
    } | changes


def model(kind: str, head: str, inputs: Callable[[int, int], Inputs], forms: str, **changes: Any) -> None:
    def build() -> Call:
        config = transformers.AutoConfig.for_model(kind, **small(kind, **changes))
        inner = getattr(transformers, f"AutoModel{head}").from_config(config)
        return Call(inner, lambda inner, **inputs: inner(**inputs))

    variant = changes.get("attn_implementation") or changes.get("experts_implementation")
    add(f"{kind}-{variant}" if variant else kind, build, inputs, forms)


def tokens(batch: int, step: int) -> Inputs:
    ids = torch.randint(3, 99, (batch, 12 + 3 * step))
    mask = torch.ones_like(ids)
    mask[0, -3:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def pixels(batch: int, step: int) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def photos(batch: int, step: int) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, 64, 64 + 32 * step)}


def waves(batch: int, step: int) -> Inputs:
    values = torch.randn(batch, 400 + 90 * step)
    mask = torch.ones_like(values, dtype=torch.int64)
    mask[0, -100:] = 0
    return {"input_values": values, "attention_mask": mask}


def mels(batch: int, step: int) -> Inputs:
    return {"input_features": torch.randn(batch, 80, 40)}


def reply(batch: int, step: int) -> Inputs:
    return {"decoder_input_ids": torch.randint(3, 99, (batch, 5 + step))}


def both(*makers: Callable[[int, int], Inputs]) -> Callable[[int, int], Inputs]:
    return lambda batch, step: {name: x for make in makers for name, x in make(batch, step).items()}


USUAL = "core dynamic"
ALL = f"{USUAL} dynamic-core float16 bfloat16 autocast"

model("bert", "", tokens, f"{ALL} strict")
model("bert", "ForQuestionAnswering", tokens, USUAL, attn_implementation="eager")
model("llama", "ForCausalLM", tokens, f"{ALL} strict")
model("gpt2", "ForCausalLM", tokens, "dynamic float16 bfloat16 autocast")
model("t5", "ForSeq2SeqLM", both(tokens, reply), ALL)
model("bart", "ForSeq2SeqLM", both(tokens, reply), USUAL)
model("whisper", "ForSpeechSeq2Seq", both(mels, reply), f"{USUAL} float16", max_source_positions=20)
for kind in "roberta", "mpnet", "deberta-v2":
    model(
        kind, "ForSequenceClassification", tokens, USUAL, relative_attention=True, pos_att_type=["p2c", "c2p"]
    )
for kind in "qwen3", "mistral", "gemma2", "phi", "gpt_neox", "bloom", "opt":
    model(kind, "ForCausalLM", tokens, "dynamic core")
for kind in "mixtral", "qwen2_moe", "gpt_oss":
    model(kind, "ForCausalLM", tokens, "core bfloat16")
model("mixtral", "ForCausalLM", tokens, "dynamic", experts_implementation="batched_mm")
model("mamba", "ForCausalLM", tokens, "core")
model("mamba2", "ForCausalLM", tokens, "core", num_heads=8, n_groups=1, chunk_size=8, state_size=8)

FRONT = {"conv_dim": [16, 16], "conv_kernel": [10, 3], "conv_stride": [5, 2], "num_conv_pos_embeddings": 16}
model("wav2vec2", "ForCTC", waves, f"{USUAL} autocast", **FRONT)
for kind in "wavlm", "wav2vec2-conformer":
    model(kind, "", waves, "core", **FRONT)

TOWERS = {"text_config": small("clip_text_model"), "vision_config": small("clip_vision_model")}
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
model("clip", "", both(tokens, pixels), USUAL, **TOWERS)
model("siglip", "", both(tokens, pixels), "core", **TOWERS)
model("dinov2", "", photos, USUAL)
model("beit", "", pixels, "core", use_relative_position_bias=True)
model("detr", "ForObjectDetection", photos, USUAL, backbone_config=RESNET)
model("deformable_detr", "ForObjectDetection", photos, "core", backbone_config=RESNET, decoder_layers=2)
model("segformer", "ForSemanticSegmentation", photos, USUAL, depths=[1] * 4, num_attention_heads=[1, 2, 5, 8])

# These are exported in one form, for the operators that they use.
for kind in (
    "albert electra deberta modernbert convbert fnet mobilebert nystromformer roformer squeezebert xlm"
).split():
    model(kind, "", tokens, "")
for kind in "gemma3_text phi3 falcon mpt olmo2 cohere granitemoe xglm gpt_bigcode lfm2 qwen3_next".split():
    model(kind, "ForCausalLM", tokens, "")
for kind in "longt5 m2m_100 pegasus switch_transformers".split():
    model(kind, "ForSeq2SeqLM", both(tokens, reply), "")
