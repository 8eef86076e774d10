"""What `enable_profiling` writes: a Chrome trace, with the fields that onnxruntime's tools read."""

from __future__ import annotations

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

MOST_EVENTS = (
    1_000_000  # As in onnxruntime, so that a server which never ends the profile does not fill its memory.
)


class Profile:
    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.start_ns = time.time_ns()
        self._origin = time.monotonic()
        moment = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns % 10**9}"
        self._path = f"{os.fspath(prefix) or 'onnxruntime_profile_'}_{moment}.json"
        self._events: list[dict[str, Any]] = []

    def add_run(self, start: float, kernels: list[tuple[str, list[str], float, float]]) -> None:
        """Times are on the monotonic clock, in seconds."""
        if len(self._events) >= MOST_EVENTS:
            return
        for name, nodes, began, ended in kernels:
            self._add(
                "Node",
                f"{name}_kernel_time",
                began,
                ended,
                op_name=name.partition("_")[2],
                nodes=nodes,
                provider="CPUExecutionProvider",
            )
        self._add("Session", "model_run", start, time.monotonic())

    def _add(self, kind: str, name: str, start: float, end: float, **details: object) -> None:
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        times = {"ts": round(1e6 * (start - self._origin)), "dur": round(1e6 * (end - start))}
        self._events.append({"cat": kind, "name": name, "ph": "X", "args": details} | place | times)

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events))
        return self._path
