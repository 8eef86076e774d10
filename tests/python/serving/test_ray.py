"""The example on a real Ray, which it starts and stops."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import onnxruntime
import pytest
from support import ROOT, minilm_example
from tokenizers import Tokenizer, models, pre_tokenizers

# Runs a command with the loopback interface up.
WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))
os.execv(sys.argv[1], sys.argv[1:])
"""

pytestmark = pytest.mark.slow


def kept_on_this_machine(home):
    """The command's prefix and environment. Left alone, Ray asks which cloud it is in, and reports."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = os.environ | {
        "HOME": str(home),
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Then it listens on the loopback address.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
        "RAY_OVERRIDE_RESOURCES": '{"CPU": 3}',
    }
    no_network = ["unshare", "--map-root-user", "--net", sys.executable, "-c", WITH_LOOPBACK]
    if subprocess.run([*no_network, "/bin/true"], capture_output=True).returncode != 0:
        pytest.skip("this system allows no network namespace, which keeps Ray from other hosts")
    return no_network, environment


def test_two_workers_embed_with_no_compile_and_no_plugin(tmp_path):
    example = minilm_example()
    model = example.stand_in()
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    example.use_my_gelu(model)
    (tmp_path / "minilm.onnx").write_bytes(model.SerializeToString())
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(100)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    random = np.random.default_rng(0)
    lines = [" ".join(f"w{i}" for i in random.integers(1, 100, random.integers(3, 30))) for _ in range(1500)]
    (tmp_path / "lines.txt").write_text("\n".join(lines))

    prefix, environment = kept_on_this_machine(tmp_path)
    command = [sys.executable, ROOT / "examples/ray_embeddings.py", "lines.txt", "out.npz"]
    with tempfile.TemporaryDirectory() as short_folder:  # Ray puts sockets in it, whose names have a limit.
        done = subprocess.run(
            [*prefix, *command, "--tokenizer", "tokenizer.json"],
            cwd=tmp_path,
            env=environment | {"RAY_TMPDIR": short_folder},
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert done.returncode == 0, done.stderr
    assert "2 workers embedded 1500 sentences, with 0 compiles of their own." in done.stdout

    written = np.load(tmp_path / "out.npz")
    assert sorted(written["text"]) == sorted(lines)
    for text, embedding in list(zip(written["text"], written["embedding"], strict=True))[::50]:
        ids = np.array([tokenizer.encode(text).ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        total = peer.run(None, feeds)[0][0].sum(0)
        np.testing.assert_allclose(embedding, total / np.linalg.norm(total), atol=1e-5)
