"""Public models as onnxruntime's optimisers and quantisers rewrite them."""

import importlib

import numpy as np
import onnx
import onnxruntime
import zoo
from onnxruntime import quantization


def optimised(source, path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(onnx.load(source).SerializeToString(), options)


def as_a_transformer(source, path, feeds):
    optimizer = importlib.import_module("onnxruntime.transformers.optimizer")
    optimizer.optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(path))


def dynamic(source, path, feeds):
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, path, per_channel=True, reduce_range=True, extra_options=options)


def static(source, path, feeds):
    samples = iter([feeds])
    reader = type("Reader", (), {"get_next": lambda self: next(samples, None)})()
    kinds = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
    quantization.quantize_static(source, path, reader, quantization.QuantFormat.QOperator, **kinds)


def narrowed(module, name, *arguments, **options):
    def rewrite(source, path, feeds):
        kind = getattr(importlib.import_module(f"onnxruntime.quantization.{module}"), name)
        quantiser = kind(onnx.version_converter.convert_version(onnx.load(source), 21), *arguments, **options)
        quantiser.process()
        onnx.save(quantiser.model.model, path)

    return rewrite


nf4 = narrowed("matmul_bnb4_quantizer", "MatMulBnb4Quantizer", 1, 64)
int4 = narrowed(
    "matmul_nbits_quantizer", "MatMulNBitsQuantizer", block_size=32, op_types_to_quantize=("MatMul", "Gather")
)

# The model, the tools in order, and the operators.
RECIPES = {
    "resnet18_fused": ("resnet18", [optimised], {"FusedConv"}),
    "mobilenetv3_fused": ("mobilenetv3", [optimised], {"FusedConv"}),
    "resnet18_operators": ("resnet18", [static], {"QLinearAdd", "QGemm"}),
    "mobilenetv3_operators": ("mobilenetv3", [static], {"QLinearAdd", "QLinearMul"}),
    "minilm_optimised": ("minilm", [optimised], {"FusedMatMul"}),
    "minilm_fused": ("minilm", [as_a_transformer], {"EmbedLayerNormalization", "Attention"}),
    "minilm_fused_int8": ("minilm", [as_a_transformer, dynamic], {"QEmbedLayerNormalization", "QAttention"}),
    "minilm_int8_fused": ("minilm", [dynamic, optimised], {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}),
    "minilm_nf4": ("minilm", [nf4], {"MatMulBnb4"}),
    "minilm_int4": ("minilm", [int4], {"GatherBlockQuantized", "MatMulNBits"}),
}


def made(name):
    """Its path and its feeds."""
    model, tools, _ = RECIPES[name]
    source, feeds = zoo.MODELS[model]()
    for step, tool in enumerate(tools):
        path = zoo.FOLDER / "rewritten" / f"{name}_{step}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            tool(source, path.with_name("unfinished.onnx"), feeds)
            path.with_name("unfinished.onnx").rename(path)
        source = path
    types = {each.name: each.type.tensor_type.elem_type for each in onnx.load(source).graph.input}
    return source, {
        key: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[key])) for key, x in feeds.items()
    }


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)
