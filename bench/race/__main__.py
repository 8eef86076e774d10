import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from race.report import draw_chart, misses, tables
from race.runner import run_heats
from race.timing import ROOT


def main() -> None:
    parser = argparse.ArgumentParser(prog="race", description="Times opsmith against its peers.")
    parser.add_argument("workloads", nargs="*", help="names, or groups of them; by default all")
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 1], help="by default 2 and then 1")
    parser.add_argument("--seed", type=int, default=0, help="of the cliff finder's chains")
    parser.add_argument("--cases", type=int, default=200, help="how many of those")
    arguments = parser.parse_args()
    most = len(os.sched_getaffinity(0))
    if not all(1 <= threads <= most for threads in arguments.threads):
        parser.error(f"--threads: got {arguments.threads}, expected each from 1 to {most}")

    rows = []
    for threads in arguments.threads:
        # Some peers fix their threads when they are imported, so each count gets a process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += process.submit(
                run_heats, arguments.workloads, threads, arguments.seed, arguments.cases
            ).result()
    print(*tables(rows), "", *(list(misses(rows)) or ["Every target is met."]), sep="\n")
    if not arguments.workloads:
        draw_chart(rows, ROOT / "docs/internals/race.svg")


if __name__ == "__main__":
    main()
