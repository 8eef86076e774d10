"""Contenders take turns, so that a slow spell of the machine hits all alike."""

import ctypes
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = Callable[[], Any]

ROOT = Path(__file__).parents[2]
LIMITS = str(ROOT / "build/lib/libbench_limits.so")
ROUNDS = 11
TURN_SECONDS = 0.04


def _wait_until_idle() -> None:
    """Until the last contender's threads have stopped spinning."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def _one_turn(run: Run) -> float:
    _wait_until_idle()
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * median(times)


def race(contenders: Mapping[str, Run], count: int = ROUNDS) -> dict[str, float]:
    """Milliseconds. The first contender's is a median, and each other's is that times its median ratio."""
    rounds = [[_one_turn(run) for run in contenders.values()] for _ in range(count)]
    first = median(times[0] for times in rounds)
    return {
        name: first * median(times[i] / times[0] for times in rounds) for i, name in enumerate(contenders)
    }


def limit(operations: int, moved_bytes: int, threads: int) -> Run:
    """A loop that does only as many multiply-adds, or if there are none, only copies as many bytes."""
    library = ctypes.CDLL(LIMITS)
    if operations > 0:
        return lambda: library.multiply_and_add(ctypes.c_int64(operations // 2), threads)
    count = moved_bytes // 8
    source, destination = (ctypes.c_float * count)(), (ctypes.c_float * count)()
    return lambda: library.copy_floats(source, destination, ctypes.c_int64(count), threads)


def reading_limit(read_bytes: int, threads: int) -> Run:
    """A loop that only reads as many bytes."""
    library, source = ctypes.CDLL(LIMITS), np.ones(read_bytes // 4, np.int32)
    return lambda: library.read_words(source.ctypes, ctypes.c_int64(source.size), threads)
