"""Writes minilm.onnx, which has a custom node for each GELU, and holds it to onnxruntime's original."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from huggingface_hub import hf_hub_download

import opsmith


def stand_in() -> onnx.ModelProto:
    """Six feed-forward layers of MiniLM's sizes, with random weights."""
    layers = "".join(
        f"""p{i} = MatMul(x{i}, up) h{i} = Add(p{i}, bias) d{i} = Div(h{i}, root) e{i} = Erf(d{i})
            a{i} = Add(e{i}, one)
            m{i} = Mul(h{i}, a{i}) g{i} = Mul(m{i}, half)
                o{i} = MatMul(g{i}, down) x{i + 1} = Add(x{i}, o{i})\n"""
        for i in range(6)
    )
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 13]>
        stand_in (int64[b,n] input_ids, int64[b,n] attention_mask, int64[b,n] token_type_ids)
            => (float[b,n,384] x6)
        <float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}> {{
            x0 = Gather(words, input_ids) {layers} }}"""
    )
    random = np.random.default_rng(0)
    for name, shape in {
        "words": (30522, 384),
        "up": (384, 1536),
        "bias": (1536,),
        "down": (1536, 384),
    }.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32) / 30, name)
        )
    return model


def original_model() -> onnx.ModelProto:
    try:
        return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except Exception as error:  # The hub's client has many ways to say that it is offline.
        print(f"MiniLM cannot be downloaded ({type(error).__name__}), so a smaller model stands in for it.")
        return stand_in()


def use_my_gelu(model: onnx.ModelProto) -> None:
    """A GELU is exported as Div, Erf, Add, Mul, Mul. The last becomes our node, and the rest go unused."""
    writers = {node.output[0]: node for node in model.graph.node}
    readers = {name: node for node in model.graph.node for name in node.input}
    for erf in [node for node in model.graph.node if node.op_type == "Erf"]:
        last = readers[readers[readers[erf.output[0]].output[0]].output[0]]
        source = writers[erf.input[0]].input[0]
        last.CopyFrom(onnx.helper.make_node("MyGelu", [source], list(last.output), domain="example"))
    model.opset_import.add(domain="example", version=1)


def timed(session: Any, feeds: dict[str, Any]) -> tuple[Any, float]:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        outputs = session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return outputs[0], 1e3 * float(np.median(times))


def main() -> None:
    model = original_model()
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    use_my_gelu(model)
    onnx.save(model, "minilm.onnx")

    options = opsmith.SessionOptions()
    options.register_custom_ops_library(Path(__file__).parent / "my_gelu.cpp")
    session = opsmith.InferenceSession("minilm.onnx", options)
    kernels = [kernel["name"] for kernel in session.explain()["kernels"]]
    print(f"{len(model.graph.node)} nodes became {len(kernels)} kernels.")
    print("With the custom operator:", ", ".join(name for name in kernels if "MyGelu" in name))

    ids = np.arange(2000, 2128).reshape(1, 128)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    (ours, our_time), (theirs, their_time) = timed(session, feeds), timed(peer, feeds)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    print(f"It agrees with onnxruntime. 128 tokens take {our_time:.1f} ms, and {their_time:.1f} ms there.")


if __name__ == "__main__":
    main()
