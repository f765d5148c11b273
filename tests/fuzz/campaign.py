"""Compares random programs with CPython: python -m tests.fuzz --programs N --seed S --jobs J."""

import argparse
import gc
import multiprocessing
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

from tests.fuzz import edges
from tests.fuzz.compare import Outcome, compare
from tests.fuzz.programs import generate
from tests.fuzz.shrink import shrink

#: A program takes well under a second. One that takes this long is reported, and ends the run.
PATIENCE_SECONDS = 90
SHRINK_SECONDS = 8
MAX_FAILURES = 5
#: For each kind of program, how to make one from a seed, and how to judge it.
KINDS = {
    "rules": (partial(generate, wild=False), compare),
    "wild": (partial(generate, wild=True), compare),
    "edges": (edges.generate, edges.compare),
}


def _start_worker() -> None:
    warnings.simplefilter("ignore", SyntaxWarning)
    gc.set_threshold(100_000)  # compiling makes many objects and few cycles


def _examine(case: tuple[int, str], device: str, verdicts: set[str]) -> tuple[Outcome, str]:
    """Return a program's outcome, and a shrunken listing if its verdict is one of `verdicts`."""
    generate, compare = KINDS[case[1]]
    program = generate(case[0])
    outcome = compare(program, device)
    if outcome.verdict not in verdicts:
        return outcome, ""
    small = shrink(program, lambda each: compare(each, device)[:2] == outcome[:2], SHRINK_SECONDS)
    return compare(small, device) if small is not program else outcome, small.listing()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("--programs", type=int, default=200, help="go on until this many have compiled")
    add("--seed", type=int, default=0, help="the first program's seed; the others count up")
    add("--jobs", type=int, default=1, help="how many processes to use")
    add("--device", default="sim", help="cuda:N runs each program on that GPU too")
    add("--mode", choices=(*KINDS, "all"), default="all", help="all is 3 to 1 to 1")
    add("--refusals", action="store_true", help="treat a refusal as a failure, to see it shrunken")
    add("--save", type=Path, default=Path("build/fuzz"), help="the folder for failing programs")
    return parser.parse_args()


def _report(counts: dict[str, Counter]) -> None:
    for kind, count in counts.items():
        if not (total := count.total()):
            continue
        verdicts = Counter()
        for (verdict, _), times in count.items():
            verdicts[verdict] += times
        print(
            f"{kind}: {total} programs, "
            f"{verdicts['right'] + verdicts['wrong']} compiled, {verdicts['wrong']} wrong, "
            f"{verdicts['refused']} refused ({verdicts['refused'] / total:.2%}), "
            f"{verdicts['unspecified']} with no specified result"
        )
        for (verdict, reason), times in count.most_common():
            if reason:
                print(f"  {times:6} {verdict}: {reason}")


def _save(folder: Path, seed: int, outcome: Outcome, listing: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"program_{seed}.py"
    path.write_text(listing)
    print(f"{listing}\n{outcome.verdict}: {outcome.reason}\n{outcome.detail}\nSaved as {path}\n")


def main() -> int:
    options, start = _arguments(), time.monotonic()
    failing = {"wrong", "refused"} if options.refusals else {"wrong"}
    examine = partial(_examine, device=options.device, verdicts=failing)
    counts = {kind: Counter() for kind in KINDS}
    seed, compiled, failures = options.seed, 0, 0
    # A forked child can't use CUDA.
    with multiprocessing.get_context("spawn").Pool(options.jobs, _start_worker) as pool:
        while compiled < options.programs and failures < MAX_FAILURES:
            seeds = range(seed, seed + options.programs - compiled)
            cycle = ["rules", "rules", *KINDS] if options.mode == "all" else [options.mode]
            cases = [(each, cycle[each % len(cycle)]) for each in seeds]
            results, seed = pool.imap(examine, cases), seeds.stop
            for case in cases:
                try:
                    outcome, listing = results.next(PATIENCE_SECONDS)
                except multiprocessing.TimeoutError:
                    outcome = Outcome("wrong", "it hangs, or its process died")
                    listing, failures = KINDS[case[1]][0](case[0]).listing(), MAX_FAILURES
                counts[case[1]][outcome[:2]] += 1
                compiled += outcome.verdict in ("right", "wrong")
                if listing:
                    failures += 1
                    _save(options.save, case[0], outcome, listing)
                if failures >= MAX_FAILURES:
                    break
            if seed - options.seed > 10 * options.programs + 100:
                print("Too few programs compile.")
                failures = MAX_FAILURES
    _report(counts)
    print(f"{options.device}, {options.jobs} jobs, {time.monotonic() - start:.0f} s")
    return 1 if failures else 0
