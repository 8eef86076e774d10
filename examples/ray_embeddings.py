"""Embeds sentences on Ray Data. The driver compiles once, and workers need neither that nor the operator.

It takes minilm.onnx, which minilm.py writes, and a tokenizer.json. RAY_ADDRESS names a cluster; without it,
Ray starts on this machine.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import opsmith


class Embedder:
    """Ray makes one in each worker, from pickled arguments."""

    def __init__(self, session: opsmith.InferenceSession, tokenizer: Tokenizer) -> None:
        self.session, self.tokenizer = session, tokenizer

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        encoded = self.tokenizer.encode_batch(list(batch["text"]))
        ids, mask = (
            np.array([each.ids for each in encoded]),
            np.array([each.attention_mask for each in encoded]),
        )
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        totals = (self.session.run(None, feeds)[0] * mask[..., None]).sum(1, dtype=np.float32)
        return {
            "text": batch["text"],
            "embedding": totals / np.linalg.norm(totals, axis=1, keepdims=True),
            "worker": np.full(len(ids), os.getpid()),
            "compiles": np.full(len(ids), self.session.compile_count),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="a text file, with one on each line")
    parser.add_argument("output", type=Path, help="the .npz file to write")
    parser.add_argument("--model", default="minilm.onnx")
    parser.add_argument("--tokenizer", help="by default MiniLM's, which is downloaded")
    parser.add_argument("--target", default="host", help="the workers' CPUs, such as x86-64-v3,aarch64")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(
        arguments.tokenizer or hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    )
    tokenizer.enable_padding()  # To the longest of each batch.
    tokenizer.enable_truncation(256)
    options = opsmith.SessionOptions(
        ops=[Path(__file__).parent / "my_gelu.py"], target=arguments.target, threads=1
    )
    session = opsmith.compile(arguments.model, options=options)

    lines = arguments.sentences.read_text().splitlines()
    with ray.init(include_dashboard=False):
        dataset = ray.data.from_items(
            [{"text": line} for line in lines], override_num_blocks=8 * arguments.workers
        )
        rows = dataset.map_batches(
            Embedder,
            fn_constructor_args=(session, tokenizer),
            batch_size=32,
            num_cpus=1,
            compute=ray.data.ActorPoolStrategy(size=arguments.workers),
        ).take_all()
    np.savez(
        arguments.output, text=[row["text"] for row in rows], embedding=[row["embedding"] for row in rows]
    )
    workers, compiles = len({row["worker"] for row in rows}), max(row["compiles"] for row in rows)
    print(f"{workers} workers embedded {len(rows)} sentences, with {compiles} compiles of their own.")


if __name__ == "__main__":
    main()
