"""Public models: downloaded, or exported once into build/models, each with inputs to try it on."""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

FOLDER = Path(__file__).parents[2] / "build/models"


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
    if not (path.parent / "done").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        arguments = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(make().eval(), arguments, path, input_names=list(feeds), verbose=False, **options)
        (path.parent / "done").touch()
    return path, feeds


def vision(name, pretrained=True, side=224, **options):
    return exported(name, lambda: timm.create_model(name, pretrained), {"x": floats(1, 3, side, side)}, **options)


def transformer(name, kind, feeds, outputs, part=lambda model: model, fixed=None, **options):
    def make():
        return Outputs(part(getattr(transformers, kind).from_pretrained(name)), list(feeds), outputs, **(fixed or {}))

    return exported(name.split("/")[1], make, feeds, **options)


def minilm():
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), text(1, 128)


HIDDEN = ["last_hidden_state"]

MODELS = {
    "resnet18": lambda: vision("resnet18.a1_in1k"),
    "resnet50": lambda: vision("resnet50.a1_in1k"),
    "mobilenetv3": lambda: vision("mobilenetv3_large_100", pretrained=False),
    "minilm": minilm,
    "bert": lambda: transformer("google-bert/bert-base-uncased", "AutoModel", text(1, 128), HIDDEN),
    "vit": lambda: transformer(
        "google/vit-base-patch16-224", "AutoModelForImageClassification", {"pixel_values": floats(1, 3, 224, 224)}, ["logits"]
    ),
    "distilgpt2": lambda: transformer(
        "distilbert/distilgpt2", "AutoModelForCausalLM", {"input_ids": tokens(1, 128)}, ["logits"], fixed={"use_cache": False}
    ),
    "whisper": lambda: transformer(
        "openai/whisper-tiny", "AutoModel", {"input_features": floats(1, 80, 3000)}, HIDDEN, lambda model: model.encoder
    ),
    "detr": lambda: transformer(
        "facebook/detr-resnet-50", "AutoModelForObjectDetection", {"pixel_values": floats(1, 3, 320, 416)}, ["logits", "pred_boxes"]
    ),
}
