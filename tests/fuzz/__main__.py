import argparse
import collections
import multiprocessing
import os
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from fuzz.search import search
from fuzz.trials import targets_here, warm_up


def run_case(targets, device, seed):
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"OPSMITH_CACHE_DIR": cache, "OPSMITH_POISON": "1"}
        return list(search(seed, targets, counts, device)), counts


def main():
    parser = argparse.ArgumentParser(prog="fuzz", description="Holds random programs to the interpreter.")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="that of the first case")
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at a time")
    parser.add_argument("--device", default="cpu", help="or cuda or opencl")
    arguments = parser.parse_args()
    print(f"Seeds from {arguments.seed}", flush=True)
    warm_up()
    seeds = range(arguments.seed, arguments.seed + arguments.cases)
    counts, failures = collections.Counter(), 0
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as workers:
        for done, (reports, trials) in enumerate(
            workers.map(partial(run_case, targets_here(), arguments.device), seeds), 1
        ):
            counts += trials
            failures += len(reports)
            for report in reports:
                print(report, flush=True)
            if done % 100 == 0 or done == arguments.cases:
                print(f"{done} cases, {failures} failures. Trials: {dict(counts)}", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
