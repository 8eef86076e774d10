"""python -m race.startup PACKAGE MODEL FEEDS THREADS: prints the seconds to a first result, and peak MB."""

import importlib
import sys
import time
from pathlib import Path

import numpy as np

from race.contenders import session

if __name__ == "__main__":
    package, model, feeds_file, threads = sys.argv[1:]
    importlib.import_module(package)
    feeds = dict(np.load(feeds_file))
    start = time.perf_counter()
    run = session(package, Path(model), feeds, int(threads))
    run()
    seconds = time.perf_counter() - start
    run()
    status = Path("/proc/self/status").read_text().split()
    print(seconds, int(status[status.index("VmHWM:") + 1]) / 1024)
