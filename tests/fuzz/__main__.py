import argparse
import collections
import os
import random
import tempfile

from fuzz.search import search
from fuzz.trials import targets_here


def main():
    parser = argparse.ArgumentParser(prog="fuzz", description="Holds random programs to the interpreter.")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="that of the first case")
    parser.add_argument("--cases", type=int, default=1000)
    arguments = parser.parse_args()
    print(f"Seeds from {arguments.seed}", flush=True)
    counts, failures, targets = collections.Counter(), 0, targets_here()
    for done, seed in enumerate(range(arguments.seed, arguments.seed + arguments.cases), 1):
        with tempfile.TemporaryDirectory() as cache:
            os.environ |= {"OPSMITH_CACHE_DIR": cache, "OPSMITH_POISON": "1"}
            for report in search(seed, targets, counts):
                failures += 1
                print(report, flush=True)
        if done % 100 == 0 or done == arguments.cases:
            print(f"{done} cases, {failures} failures. Trials: {dict(counts)}", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
