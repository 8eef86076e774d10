"""The cliff finder: it races chains that nobody has tuned for, and shows where the time of the worst goes."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from race.chains import random_chain
from race.contenders import checked_race, onnx_makers
from race.report import Row
from race.timing import ROOT

ROUNDS = 3  # A mean over hundreds of chains needs few, and a cliff shows in any.
PROFILED = 5


def race_chain(seed: int, number: int, threads: int, folder: Path) -> Row:
    chain = random_chain(seed, number)
    makers = onnx_makers(chain.save(folder / "chain.onnx"), {"x": chain.input}, threads)
    makers["PyTorch"] = partial(chain.eager, threads)
    times, firsts = checked_race(makers, {}, ROUNDS)
    return Row("Random chains", f"{number}: {chain}", threads, times, {"First, s": firsts["opsmith"]})


def profile(seed: int, number: int, threads: int, folder: Path) -> str:
    chain = random_chain(seed, number)
    np.save(folder / "x.npy", chain.input)
    arguments = [chain.save(folder / "chain.onnx"), "-i", folder / "x.npy", "--threads", str(threads)]
    command = [ROOT / "build/bin/opsmith", "bench", *arguments, "--profile", "--seconds", "0.2"]
    return f"\n{number}: {chain}\n{subprocess.check_output([*map(str, command)], text=True)}"


def cliffs_heat(seed: int, cases: int, threads: int, folder: Path) -> Iterator[Row]:
    ratios = {}
    for number in range(cases):
        row = race_chain(seed, number, threads, folder)
        ratios[number] = row.ratio()
        yield row
    for number in sorted(ratios, key=ratios.__getitem__)[:PROFILED]:
        print(profile(seed, number, threads, folder), file=sys.stderr)
