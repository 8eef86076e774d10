"""Writes a Llama-like checkpoint as an ONNX model, in the form that onnxruntime's own models have."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (safetensors needs it for bfloat16)
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

BLOCK = 32


class Writer:
    def __init__(self, is_int4: bool) -> None:
        self.is_int4 = is_int4
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def name_of(self, value: str | NDArray[Any]) -> str:
        if isinstance(value, str):
            return value
        self.weights.append(numpy_helper.from_array(value, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def __call__(
        self, op: str, *inputs: str | NDArray[Any], outputs: list[str] | None = None, **attributes: Any
    ) -> str:
        """Adds a node, and returns its first output."""
        domain, _, kind = op.rpartition(".")
        names = outputs or [f"{kind}{len(self.nodes)}"]
        self.nodes.append(
            helper.make_node(kind, [self.name_of(x) for x in inputs], names, domain=domain, **attributes)
        )
        return names[0]

    def linear(self, x: str, matrix: NDArray[Any]) -> str:
        if not self.is_int4:
            return self("MatMul", x, matrix.T)
        blocks = matrix.reshape(len(matrix), -1, BLOCK)
        scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -8
        codes = np.clip(np.rint(blocks / np.where(scales == 0, 1, scales)) + 8, 0, 15).astype(np.uint8)
        packed = codes[..., ::2] | codes[..., 1::2] << 4
        sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "block_size": BLOCK}
        return self("com.microsoft.MatMulNBits", x, packed, scales[..., 0], accuracy_level=4, **sizes)


def write_model(checkpoint: Path, path: Path, is_int4: bool = False) -> None:
    """Its logits are those of the last token."""
    config = json.loads((checkpoint / "config.json").read_text())
    stored = load_file(checkpoint / "model.safetensors")
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size = config["hidden_size"] // heads
    node = Writer(is_int4)

    def weight(name: str) -> NDArray[Any]:
        return stored[f"model.{name}.weight"].astype(np.float32)

    def norm(x: str, name: str) -> str:
        return node("SimplifiedLayerNormalization", x, weight(name), epsilon=config["rms_norm_eps"])

    angles = np.outer(
        np.arange(config["max_position_embeddings"]), config["rope_theta"] ** (-np.arange(0, size, 2) / size)
    )
    tables = [node.name_of(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]
    counts = node("ReduceSum", "attention_mask", np.array([1]), keepdims=0)
    lasts = node("Cast", node("Sub", counts, np.array(1)), to=TensorProto.INT32)
    total = node("Cast", node("Gather", node("Shape", "attention_mask"), np.array(1)), to=TensorProto.INT32)

    x = node("Gather", weight("embed_tokens"), "input_ids")
    caches = []
    for layer in range(config["num_hidden_layers"]):
        at, own = f"layers.{layer}", [f"{layer}.key", f"{layer}.value"]
        caches += own
        packed = np.concatenate([weight(f"{at}.self_attn.{part}_proj") for part in "qkv"])
        mixed = node(
            "com.microsoft.GroupQueryAttention",
            node.linear(norm(x, f"{at}.input_layernorm"), packed),
            *["", "", *(f"past_key_values.{name}" for name in own), lasts, total, *tables],
            outputs=[f"{at}.mixed", *(f"present.{name}" for name in own)],
            num_heads=heads,
            kv_num_heads=kv_heads,
            do_rotary=1,
        )
        x = node("Add", x, node.linear(mixed, weight(f"{at}.self_attn.o_proj")))
        normed = norm(x, f"{at}.post_attention_layernorm")
        gate, up = (node.linear(normed, weight(f"{at}.mlp.{part}_proj")) for part in ("gate", "up"))
        hidden = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x = node("Add", x, node.linear(hidden, weight(f"{at}.mlp.down_proj")))
    last = norm(node("Gather", x, np.array(-1), axis=1), "norm")
    head = stored.get("lm_head.weight", stored["model.embed_tokens.weight"]).astype(np.float32)
    node("Identity", node.linear(last, head), outputs=["logits"])

    describe = helper.make_tensor_value_info
    inputs = [
        describe("input_ids", TensorProto.INT64, ["batch", "tokens"]),
        describe("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *(
            describe(f"past_key_values.{name}", TensorProto.FLOAT, ["batch", kv_heads, "past", size])
            for name in caches
        ),
    ]
    outputs = [
        describe(name, TensorProto.FLOAT, None)
        for name in ["logits", *(f"present.{name}" for name in caches)]
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(node.nodes, "llama", inputs, outputs, node.weights)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    weights_file = path.with_suffix(".data")
    weights_file.unlink(missing_ok=True)  # Or onnx would add to it.
    onnx.save(model, path, save_as_external_data=True, location=weights_file.name)
