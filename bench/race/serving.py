"""Models that packages ship, and models that onnxruntime's tools have rewritten, against onnxruntime."""

import importlib
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from race.contenders import Feeds, opened
from race.report import Row
from race.timing import race

ROUNDS = 5
LEAST_COSINE = 0.998  # Some are quantised. The tests hold the others closer.


def times_of(sessions: dict[str, Any], feeds: Feeds) -> dict[str, float]:
    a, b = (np.float64(session.run(None, feeds)[0]) for session in sessions.values())
    if np.vdot(a, b) < LEAST_COSINE * np.linalg.norm(a) * np.linalg.norm(b):
        raise SystemExit("opsmith's answer differs from onnxruntime's")
    return race({name: partial(session.run, None, feeds) for name, session in sessions.items()}, ROUNDS)


def cost_of_a_new_shape(session: Any, feeds: Feeds, others: Feeds) -> float:
    """In ms. A session keeps what it has worked out for its latest shapes alone."""

    def seconds(inputs: Feeds) -> float:
        start = time.perf_counter()
        session.run(None, inputs)
        return time.perf_counter() - start

    turns = [(seconds(others), seconds(feeds), seconds(feeds)) for _ in range(ROUNDS)]
    return max(0.0, 1000 * statistics.median(new - known for _, new, known in turns))


def both(path: Path, threads: int) -> dict[str, Any]:
    return {package: opened(package, path, threads) for package in ("opsmith", "onnxruntime")}


def shipped_heat(threads: int, folder: Path) -> Iterator[Row]:
    shipped = importlib.import_module("shipped")
    for name in shipped.INPUTS:
        sessions = both(shipped.path_of(name), threads)
        feeds, others = (shipped.feeds_for(name, sessions["opsmith"], n) for n in (1, 2))
        times = times_of(sessions, feeds)
        notes = {"A new shape, ms": cost_of_a_new_shape(sessions["opsmith"], feeds, others)}
        yield Row("Shipped models", name, threads, times, notes)


def rewritten_heat(threads: int, folder: Path) -> Iterator[Row]:
    rewritten = importlib.import_module("rewritten")
    for name in rewritten.RECIPES:
        path, feeds = rewritten.made(name)
        yield Row("Rewritten models", name, threads, times_of(both(path, threads), feeds))
