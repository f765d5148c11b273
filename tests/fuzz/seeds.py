"""The command line and the processes of the fuzzers that run a range of seeds."""

import argparse
import gc
import multiprocessing

TARGETS = "sim:sm_90a", "sim:sm_80", "sim:sm_75"


def parser(description):
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--programs", type=int, default=100)
    made.add_argument("--seed", type=int, default=0, help="the first; the others count up")
    made.add_argument("--jobs", type=int, default=1)
    made.add_argument("--device", help="the default is three simulated targets in turn")
    made.add_argument("--every-target", action="store_true", help="run each on all three")
    made.add_argument("--show", action="store_true", help="print the programs")
    return made


def outcomes(run, options):
    """Yield `run((seed, device))` for each program, in any order."""
    devices = [options.device] if options.device else TARGETS
    jobs = [
        (seed, device)
        for seed in range(options.seed, options.seed + options.programs)
        for at, device in enumerate(devices)
        if options.every_target or at == seed % len(devices)
    ]
    # A forked child can't use CUDA. Compiling makes many objects and few cycles.
    context = multiprocessing.get_context("spawn")
    with context.Pool(options.jobs, gc.set_threshold, [100_000], maxtasksperchild=200) as pool:
        yield from pool.imap_unordered(run, jobs)
