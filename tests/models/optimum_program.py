"""A program that knows only optimum and sentence-transformers: `optimum_program.py RUNTIME MODEL`.

It prints its answers as JSON. The runtime `export` only writes the model.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np

runtime, name = sys.argv[1:]
if runtime == "opsmith":
    import opsmith

    opsmith.replace_onnxruntime(fallback=False)

import onnxruntime  # noqa: E402
import transformers  # noqa: E402
from optimum import onnxruntime as optimum  # noqa: E402
from optimum.exporters.onnx import main_export  # noqa: E402
from sentence_transformers import SentenceTransformer  # noqa: E402

FOLDER = Path(__file__).parents[2] / "build/models/optimum" / name
SENTENCES = [
    "The kernel is small.",
    "Two operators that share one loop read their input once.",
    "A compiler",
    "The house by the river has a red door, and nobody has opened it for many years.",
]
GREEDY = {"max_new_tokens": 20, "do_sample": False, "num_beams": 1}


def features():
    model = optimum.ORTModelForFeatureExtraction.from_pretrained(FOLDER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(FOLDER)
    return lambda text: model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, 0].tolist()


def embeddings():
    model = SentenceTransformer(str(FOLDER), backend="onnx")
    return lambda text: model.encode([text, "A second."])[0].tolist()


def text_model(kind, prefix="", **options):
    model = kind.from_pretrained(FOLDER, **options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(FOLDER)
    return lambda text: tokenizer.decode(
        model.generate(**tokenizer(prefix + text, return_tensors="pt"), **GREEDY)[0]
    )


def speech():
    model = optimum.ORTModelForSpeechSeq2Seq.from_pretrained(FOLDER, use_merged=True)
    processor = transformers.AutoProcessor.from_pretrained(FOLDER)

    def transcribe(text):
        seconds = np.arange(2000 * len(text)) / 16000
        sound = np.sin(2 * np.pi * 9 * len(text) * seconds) ** 9 * np.sin(9 * seconds)
        features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
        return processor.decode(model.generate(features, min_new_tokens=10, **GREEDY)[0])

    return transcribe


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = {
    "features": (MINILM, "feature-extraction", features),
    "embeddings": (MINILM, "feature-extraction", embeddings),
    "distilgpt2": (
        "distilbert/distilgpt2",
        "text-generation-with-past",
        lambda: text_model(optimum.ORTModelForCausalLM),
    ),
    "t5": (
        "google-t5/t5-small",
        "text2text-generation-with-past",
        lambda: text_model(optimum.ORTModelForSeq2SeqLM, "translate English to German: ", use_merged=True),
    ),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past", speech),
}


def timed(answer, text):
    start = time.perf_counter()
    return answer(text), time.perf_counter() - start


def main():
    source, task, load = MODELS[name]
    if runtime == "export":
        if not (FOLDER / "done").exists():
            main_export(source, FOLDER, task, library_name="transformers", do_validation=False)
            (FOLDER / "done").touch()
        return
    sessions, opened = [], onnxruntime.InferenceSession.__init__

    def noted(session, *arguments, **options):
        opened(session, *arguments, **options)
        sessions.append(session)

    onnxruntime.InferenceSession.__init__ = noted
    answer = load()
    answers, first = zip(*(timed(answer, text) for text in SENTENCES), strict=True)
    report = {
        "answers": answers,
        "first": first,
        "again": [min(timed(answer, text)[1] for _ in range(3)) for text in SENTENCES],
        "compiles": [getattr(session, "compile_count", None) for session in sessions],
        "megabytes": int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10,
    }
    print(json.dumps(report))


with warnings.catch_warnings(action="ignore"):
    main()
