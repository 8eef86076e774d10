"""A model file against the model that was compiled in the process, and against onnxruntime's start."""

import importlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import opsmith
from race.contenders import session
from race.report import Row
from race.timing import race

# It prints a line at its first result, and then waits for its input to end.
SERVER = """
import importlib, sys, numpy
package, model, feeds, threads = sys.argv[1:]
runtime = importlib.import_module(package)
options = runtime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = runtime.InferenceSession(model, options)
session.run(None, dict(numpy.load(feeds)))
print(flush=True)
sys.stdin.read()
"""


def started(*words: object) -> tuple["subprocess.Popen[bytes]", float]:
    """A process that has had its first result, and the seconds that took."""
    start = time.perf_counter()
    server = subprocess.Popen(
        [sys.executable, "-c", SERVER, *map(str, words)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    if not server.stdout or not server.stdout.readline():
        raise SystemExit(f"no result from {words}")
    return server, time.perf_counter() - start


def seconds_to_a_result(*words: object) -> float:
    server, seconds = started(*words)
    server.communicate()
    return seconds


def own_megabytes_of_a_second_process(*words: object) -> float:
    first, second = started(*words)[0], started(*words)[0]
    pages = Path(f"/proc/{second.pid}/smaps_rollup").read_text()
    first.communicate()
    second.communicate()
    return sum(map(int, re.findall(r"Private_(?:Clean|Dirty): +(\d+)", pages))) / 1024


def file_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    model, feeds = importlib.import_module("zoo").MODELS[name]()
    file, feeds_file = folder / "model.osm", folder / "feeds.npz"
    np.savez(feeds_file, **feeds)
    compiled = opsmith.compile(model, file, opsmith.SessionOptions(threads=threads))
    times = race(
        {"opsmith": session("opsmith", file, feeds, threads), "compiled": lambda: compiled.run(None, feeds)}
    )

    ours, theirs = ("opsmith", file, feeds_file, threads), ("onnxruntime", model, feeds_file, threads)
    starts = np.array([[seconds_to_a_result(*ours), seconds_to_a_result(*theirs)] for _ in range(7)])
    notes = {
        "Over one compiled here": times["opsmith"] / times["compiled"],
        "Start, s": np.median(starts[:, 0]),
        "Over onnxruntime's start": np.median(starts[:, 0] / starts[:, 1]),
        "File, MB": file.stat().st_size / 2**20,
        "A second process, MB": own_megabytes_of_a_second_process(*ours),
        "onnxruntime's second, MB": own_megabytes_of_a_second_process(*theirs),
    }
    yield Row("A model file", name, threads, {}, notes)
