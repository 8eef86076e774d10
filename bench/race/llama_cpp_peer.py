"""llama.cpp on a Llama-like checkpoint, with the weights that examples/llama_onnx.py writes."""

import ctypes
import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from race.contenders import Feeds
from race.timing import Array

CONTEXT = 4096
LAYER_TENSORS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def write_gguf(checkpoint: Path, path: Path, is_int4: bool) -> None:
    """Q4_0 has blocks of 32, as ours do, with scales in f16. The file has no vocabulary."""
    gguf = importlib.import_module("gguf")
    importlib.import_module("ml_dtypes")  # safetensors needs it for bfloat16.
    stored = importlib.import_module("safetensors.numpy").load_file(checkpoint / "model.safetensors")
    config = json.loads((checkpoint / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    def add(name: str, source: str) -> None:
        weight = stored[f"{source}.weight"].astype(np.float32)
        if name.endswith(("attn_q", "attn_k")):  # Its rotary pairs are neighbours, not half a head apart.
            weight = (
                weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            )
        is_narrow = is_int4 and weight.ndim == 2 and name != "token_embd"
        kind = gguf.GGMLQuantizationType["Q4_0" if is_narrow else "F32"]
        writer.add_tensor(f"{name}.weight", gguf.quantize(weight, kind), raw_dtype=kind)

    add("token_embd", "model.embed_tokens")
    add("output_norm", "model.norm")
    add("output", "lm_head" if "lm_head.weight" in stored else "model.embed_tokens")
    for layer in range(config["num_hidden_layers"]):
        for name, source in LAYER_TENSORS.items():
            add(f"blk.{layer}.{name}", f"model.layers.{layer}.{source}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    """Through its C interface, so that it has its own defaults and no Python around a step."""

    def __init__(self, path: Path, threads: int) -> None:
        self.api: Any = importlib.import_module("llama_cpp")
        importlib.import_module("llama_cpp._logger").set_verbose(False)
        self.api.llama_backend_init()
        self.model = self.api.llama_model_load_from_file(bytes(path), self.api.llama_model_default_params())
        options = self.api.llama_context_default_params()
        options.n_ctx = CONTEXT
        options.n_threads = options.n_threads_batch = threads
        self.context = self.api.llama_init_from_model(self.model, options)
        self.words = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(self.model))

    def __del__(self) -> None:
        self.api.llama_free(self.context)
        self.api.llama_model_free(self.model)

    def steps(self) -> Callable[[Feeds], Array]:
        """Starts a new sequence."""
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)
        return self.step

    def step(self, feeds: Feeds) -> Array:
        tokens = feeds["input_ids"][0].astype(np.int32)
        batch = self.api.llama_batch_get_one(
            tokens.ctypes.data_as(ctypes.POINTER(ctypes.c_int32)), len(tokens)
        )
        if status := self.api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(self.api.llama_get_logits_ith(self.context, -1), (1, self.words))
