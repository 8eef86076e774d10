"""Generates text with SmolLM2, and holds the tokens to onnxruntime's."""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download
from llama_onnx import write_model
from numpy.typing import NDArray
from tokenizers import Tokenizer

import opsmith

Step: TypeAlias = Callable[[dict[str, NDArray[Any]]], NDArray[Any]]  # From the new tokens to their logits.


def greedy(step: Step, prompt: list[int]) -> Iterator[int]:
    tokens, total = prompt, 0
    while True:
        total += len(tokens)
        logits = step({"input_ids": np.array([tokens]), "attention_mask": np.ones((1, total), np.int64)})
        tokens = [int(logits[0].argmax())]
        yield tokens[0]


def opsmith_steps(session: opsmith.InferenceSession) -> Step:
    decoder = opsmith.Decoder(session)
    return lambda feeds: decoder.step(feeds)["logits"]


def onnxruntime_steps(session: Any) -> Step:
    caches = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in session.get_inputs()[2:]}

    def step(feeds: dict[str, NDArray[Any]]) -> Any:
        logits, *grown = session.run(None, feeds | caches)
        caches.update(zip(caches, grown, strict=True))
        return logits

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--int4", action="store_true", help="quantise the weights")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    arguments = parser.parse_args()

    checkpoint = Path(
        snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    )
    path = Path("smollm2-int4.onnx" if arguments.int4 else "smollm2.onnx")
    if not path.exists():
        write_model(checkpoint, path, arguments.int4)
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    prompt = tokenizer.encode(
        f"<|im_start|>user\n{arguments.question}<|im_end|>\n<|im_start|>assistant\n"
    ).ids

    session = opsmith.InferenceSession(
        path, opsmith.SessionOptions(feed_back={"present.*": "past_key_values.*"})
    )
    start, tokens = time.perf_counter(), []
    for token in islice(greedy(opsmith_steps(session), prompt), arguments.tokens):
        tokens.append(token)
        if token == tokenizer.token_to_id("<|im_end|>"):
            break
    print(tokenizer.decode(tokens), f"\n\n{len(tokens) / (time.perf_counter() - start):.0f} tokens a second")

    if (
        not arguments.int4
    ):  # There activations are rounded, and one that falls the other way changes the rest.
        expected = list(
            islice(greedy(onnxruntime_steps(onnxruntime.InferenceSession(path)), prompt), len(tokens))
        )
        if tokens != expected:
            raise SystemExit(f"onnxruntime says otherwise: {tokenizer.decode(expected)}")
        print("onnxruntime gives the same tokens")


if __name__ == "__main__":
    main()
