"""Runs many programs: `python -m tests.fuzz.fragments --programs 5000 --jobs 2`."""

import argparse
import collections
import multiprocessing
import sys

from tests.fuzz.fragments.compare import run
from tests.fuzz.fragments.programs import generate

TARGETS = "sim:sm_90a", "sim:sm_80", "sim:sm_75"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="the first; odd ones force layouts")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", help="the default is three simulated targets in turn")
    parser.add_argument("--every-target", action="store_true", help="run each on all three")
    parser.add_argument("--show", action="store_true", help="print the programs")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.programs)
    devices = [options.device] if options.device else TARGETS
    jobs = [
        (seed, device)
        for seed in seeds
        for at, device in enumerate(devices)
        if options.every_target or at == seed % len(devices)
    ]
    verdicts = collections.Counter()
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=200) as pool:
        for seed, device, verdict, detail in pool.imap_unordered(run, jobs):
            verdicts[verdict] += 1
            if options.show:
                print(generate(seed).source)
            if verdict in ("wrong", "error"):
                print(f"seed {seed} on {device}: {verdict}: {detail}", flush=True)
    print(dict(verdicts))
    return bool(verdicts["wrong"] or verdicts["error"])


if __name__ == "__main__":
    sys.exit(main())
