"""A language model's prompt, and its steps after that."""

import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, TypeAlias

import numpy as np

from race import contenders
from race.llama_cpp_peer import LlamaCpp, write_gguf
from race.report import Row
from race.timing import ROOT, ROUNDS, Array, Run, race, reading_limit

Start: TypeAlias = Callable[[], Callable[[Any], Array]]  # Begins a sequence, and gives its step.

PROMPTS = {"smollm_f32": [128], "smollm_int4": [128, 2048]}
STEPS = 96
PROMPT_TOKENS_IN_ALL = 6144  # A long prompt has fewer rounds.
PERPLEXITY_TOKENS = 512


class OpenVinoSession:
    """As much of onnxruntime's interface as the example needs."""

    def __init__(self, model: Path, threads: int, inputs: list[Any]) -> None:
        self.request, self.inputs = contenders.openvino_request(model, threads), inputs

    def get_inputs(self) -> list[Any]:
        return self.inputs

    def run(self, outputs: None, feeds: contenders.Feeds) -> Any:
        return self.request.infer(feeds, share_inputs=True).to_tuple()


def example() -> Any:
    sys.path.append(str(ROOT / "examples"))
    return importlib.import_module("generate")


def starts_of(model: Path, gguf: Path, threads: int) -> dict[str, Start]:
    ours = contenders.opened("opsmith", model, threads, feed_back={"present.*": "past_key_values.*"})
    theirs = contenders.opened("onnxruntime", model, threads)
    openvino = OpenVinoSession(model, threads, theirs.get_inputs())
    return {
        "opsmith": partial(example().opsmith_steps, ours),
        "onnxruntime": partial(example().onnxruntime_steps, theirs),
        "OpenVINO": partial(example().onnxruntime_steps, openvino),
        "llama.cpp": LlamaCpp(gguf, threads).steps,
    }


def perplexity(start: Start, text: list[int]) -> float:
    step, losses = start(), []
    for i, token in enumerate(text[:-1]):
        feeds = {"input_ids": np.array([[token]]), "attention_mask": np.ones((1, i + 1), np.int64)}
        logits = step(feeds)[0].astype(np.float64)
        losses.append(np.logaddexp.reduce(logits) - logits[text[i + 1]])
    return float(np.exp(np.mean(losses)))


def prompt_run(start: Start, prompt: list[int]) -> Run:
    greedy = example().greedy
    return lambda: next(greedy(start(), prompt))


def step_run(start: Start, prompt: list[int]) -> Run:
    """Now and then it takes the prompt again, which the median passes over."""

    def tokens() -> Iterator[int]:
        while True:
            yield from islice(example().greedy(start(), prompt), STEPS)

    run = partial(next, tokens())
    run()
    return run


def decoding_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    zoo = importlib.import_module("zoo")
    is_int4 = name.endswith("int4")
    model, gguf = zoo.decoder(is_int4), folder / f"{name}.gguf"
    write_gguf(zoo.decoder_checkpoint(), gguf, is_int4)
    starts = starts_of(model, gguf, threads)
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(
        str(zoo.decoder_checkpoint() / "tokenizer.json")
    )
    text = tokenizer.encode(topics["execmodel"] + topics["compound"]).ids  # Python's own language reference.

    notes = {peer: perplexity(start, text[:PERPLEXITY_TOKENS]) for peer, start in starts.items()}
    yield Row("Perplexity", name, threads, {}, notes)

    # A step reads every weight but the table of embeddings, which is the largest.
    weights = importlib.import_module("onnx").load(model).graph.initializer
    weight_bytes = sum(sorted(len(weight.raw_data) for weight in weights)[:-1])
    for length in PROMPTS[name]:
        runs = {peer: prompt_run(start, text[:length]) for peer, start in starts.items()}
        times = race(runs, min(ROUNDS, PROMPT_TOKENS_IN_ALL // length))
        yield Row(
            "Prompts",
            f"{name}, {length} tokens",
            threads,
            times,
            {"Tokens a second": 1e3 * length / times["opsmith"]},
        )
        runs = {peer: step_run(start, text[:length]) for peer, start in starts.items()}
        times = race(runs | {"limit": reading_limit(weight_bytes, threads)})
        yield Row(
            "Steps", f"{name}, after {length}", threads, times, {"Tokens a second": 1e3 / times["opsmith"]}
        )
