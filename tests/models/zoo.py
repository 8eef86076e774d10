"""Public models: downloaded, or exported once into build/models, each with inputs to try it on."""

import runpy
import types
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime import quantization

FOLDER = Path(__file__).parents[2] / "build/models"
MAKERS = {}  # By the path of an export, what makes its module.


class Outputs(torch.nn.Module):
    """Takes inputs in order, and returns some of a transformers model's outputs."""

    def __init__(self, model, inputs, outputs, **fixed):
        super().__init__()
        self.model, self.inputs, self.outputs, self.fixed = model, inputs, outputs, fixed

    def forward(self, *values):
        results = self.model(**dict(zip(self.inputs, values, strict=True)), **self.fixed)
        return tuple(results[name] for name in self.outputs)


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(batch, length):
    return np.random.default_rng(0).integers(1000, 20000, (batch, length))


def text(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": tokens(batch, length), "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def exported(name, make, feeds, **options):
    """By `torch.onnx.export`, with its defaults unless `options` says otherwise."""
    path = FOLDER / name / "model.onnx"
    MAKERS[path] = make
    if not (path.parent / "done").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        arguments = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(make().eval(), arguments, path, input_names=list(feeds), verbose=False, **options)
        (path.parent / "done").touch()
    return path, feeds


def vision(name, pretrained=True, side=224, **options):
    return exported(
        name, lambda: timm.create_model(name, pretrained), {"x": floats(1, 3, side, side)}, **options
    )


def transformer(name, kind, feeds, outputs, part=lambda model: model, fixed=None, folder=None, **options):
    def make():
        return Outputs(
            part(getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)),
            list(feeds),
            outputs,
            **(fixed or {}),
        )

    return exported(folder or name.split("/")[1], make, feeds, **options)


def minilm(file="model"):
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")), text(1, 128)


def statically_quantised(name):
    """By onnxruntime's tool, with QuantizeLinear and DequantizeLinear nodes and a scale for each filter."""
    source, feeds = MODELS[name]()
    path = FOLDER / f"{name}-int8.onnx"
    if not path.exists():
        samples = iter([feeds])
        reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
        quantization.quantize_static(
            source, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    return path, feeds


def decoder_checkpoint():
    return Path(
        snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    )


def decoder(is_int4):
    """SmolLM2 with its key-value cache."""
    path = FOLDER / ("smollm2-int4.onnx" if is_int4 else "smollm2.onnx")
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        write_model = runpy.run_path(str(FOLDER.parents[1] / "examples/llama_onnx.py"))["write_model"]
        write_model(decoder_checkpoint(), path, is_int4)
    return path


def first_step():
    caches = (f"past_key_values.{layer}.{kind}" for layer in range(30) for kind in ("key", "value"))
    prompt = {"input_ids": tokens(1, 17), "attention_mask": np.ones((1, 17), np.int64)}
    return prompt | dict.fromkeys(caches, floats(1, 3, 0, 64))


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(16, 32, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = torch.nn.GRU(64, 8, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])


class Selective(torch.nn.Module):
    """Pieces of a list, and sizes that depend on data."""

    def forward(self, x):
        rows = torch.stack([row.exp() for row in x.unbind(1)]).cumsum(0)
        first, second = rows.chunk(2, dim=0)
        return (first * second)[:, x[:, 0, 0] > 0], torch.where(x > 1)[2]


def traced(**open_axes):
    """Options for the older exporter, with some axes of each input left open."""
    return {"dynamo": False, "opset_version": 17, "dynamic_axes": open_axes}


def detector(name):
    def make():
        return torchvision.models.get_model(
            name,
            weights_backbone=None,
            num_classes=5,
            min_size=160,
            max_size=200,
            box_score_thresh=0.0,
            rpn_post_nms_top_n_test=20,
        )

    return exported(name, make, {"x": np.abs(floats(1, 3, 160, 192))}, **traced())


def piper():
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    no_noise = np.array([0, 1, 0], np.float32)
    return Path(path), {"input": tokens(1, 21) % 100, "input_lengths": np.array([21]), "scales": no_noise}


HIDDEN = ["last_hidden_state"]

MODELS = {
    "resnet18": lambda: vision("resnet18.a1_in1k"),
    "resnet50": lambda: vision("resnet50.a1_in1k"),
    "mobilenetv3": lambda: vision("mobilenetv3_large_100", pretrained=False),
    "minilm": minilm,
    "bert": lambda: transformer("google-bert/bert-base-uncased", "AutoModel", text(1, 128), HIDDEN),
    "vit": lambda: transformer(
        "google/vit-base-patch16-224",
        "AutoModelForImageClassification",
        {"pixel_values": floats(1, 3, 224, 224)},
        ["logits"],
    ),
    "distilgpt2": lambda: transformer(
        "distilbert/distilgpt2",
        "AutoModelForCausalLM",
        {"input_ids": tokens(1, 128)},
        ["logits"],
        fixed={"use_cache": False},
    ),
    "whisper": lambda: transformer(
        "openai/whisper-tiny",
        "AutoModel",
        {"input_features": floats(1, 80, 3000)},
        HIDDEN,
        lambda model: model.encoder,
    ),
    "detr": lambda: transformer(
        "facebook/detr-resnet-50",
        "AutoModelForObjectDetection",
        {"pixel_values": floats(1, 3, 320, 416)},
        ["logits", "pred_boxes"],
    ),
}

# Other families, and PyTorch's other exporter.
MODELS |= {
    "piper": piper,
    "minilm_int8": lambda: minilm("model_quantized"),
    "recurrent": lambda: exported("recurrent", Recurrent, {"x": floats(2, 9, 16)}, **traced(x=[0, 1])),
    "selective": lambda: exported(
        "selective",
        Selective,
        {"x": floats(6, 4, 5)},
        dynamic_shapes=[{0: torch.export.Dim.AUTO}],
        optimize=False,
    ),
    "resnet50_int8": lambda: statically_quantised("resnet50"),
    "smollm_int4": lambda: (decoder(is_int4=True), first_step()),
    "swin": lambda: vision("swin_tiny_patch4_window7_224", pretrained=False, **traced(x=[0])),
    "efficientnet": lambda: vision("tf_efficientnet_b0", pretrained=False, **traced(x=[0, 2, 3])),
    "convnext": lambda: vision(
        "convnext_atto",
        pretrained=False,
        dynamic_shapes=[{2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}],
    ),
    "segmenter": lambda: exported(
        "lraspp",
        lambda: torchvision.models.get_model("lraspp_mobilenet_v3_large", weights_backbone=None),
        {"x": floats(1, 3, 97, 130)},
        **traced(x=[0, 2, 3]),
    ),
    "faster_rcnn": lambda: detector("fasterrcnn_mobilenet_v3_large_fpn"),
    "wav2vec2": lambda: transformer(
        "facebook/wav2vec2-base-960h", "AutoModelForCTC", {"input_values": floats(1, 8000)}, ["logits"]
    ),
    "bert_open": lambda: transformer(
        "google-bert/bert-base-uncased",
        "AutoModel",
        text(2, 16),
        HIDDEN,
        folder="bert-open",
        dynamic_shapes=[({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},) * 3],
    ),
    "t5": lambda: transformer(
        "google-t5/t5-small",
        "AutoModelForSeq2SeqLM",
        {"input_ids": tokens(2, 11), "decoder_input_ids": tokens(2, 5)},
        ["logits"],
        fixed={"use_cache": False},
        **traced(input_ids=[0, 1], decoder_input_ids=[0, 1]),
    ),
    "smollm": lambda: transformer(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "AutoModelForCausalLM",
        {"input_ids": tokens(1, 17)},
        ["logits"],
        fixed={"use_cache": False},
        dynamic_shapes=[({1: torch.export.Dim.AUTO},)],
    ),
}


def module_of(name):
    """The PyTorch module of one of those, with its path and its inputs."""
    path, feeds = MODELS[name]()
    if name == "minilm":  # Its file is the hub's.
        model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        return Outputs(model, list(feeds), HIDDEN).eval(), path, feeds
    torch.manual_seed(0)
    return MAKERS[path]().eval(), path, feeds
