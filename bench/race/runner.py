import importlib
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from race.report import Row


def run_heats(chosen: Sequence[str], threads: int, seed: int, cases: int) -> list[Row]:
    """On that many CPUs, with an empty cache of kernels and so no tuning."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    heats = importlib.import_module("race.heats").heats(seed, cases)
    known = dict.fromkeys(word for name, group, _ in heats for word in (group, name))
    for word in chosen:
        if word not in known:
            raise SystemExit(f"got the workload `{word}`, expected one of: {' '.join(known)}")

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPSMITH_CACHE_DIR"] = folder
        for name, group, heat in heats:
            for row in heat(threads, Path(folder)) if not chosen or {name, group} & set(chosen) else ():
                print(
                    row.name,
                    *(f"{key}: {cell}" for key, cell in row.cells().items()),
                    sep="  ",
                    file=sys.stderr,
                )
                rows.append(row)
    return rows
