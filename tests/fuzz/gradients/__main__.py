"""Runs many programs: `python -m tests.fuzz.gradients --programs 5000 --jobs 2`."""

import collections
import functools
import sys
import time

from tests.fuzz import seeds
from tests.fuzz.gradients.compare import run
from tests.fuzz.gradients.programs import KINDS


def main():
    parser, start = seeds.parser(__doc__), time.monotonic()
    parser.add_argument("--kind", choices=sorted({*KINDS}), help="the default is all in turn")
    parser.add_argument("--refusals", action="store_true", help="print the refused programs too")
    parser.add_argument("--shrink", type=float, default=10, help="seconds for each that fails")
    options = parser.parse_args()
    failing = {"wrong", "error", *["refused"] * options.refusals}
    examine = functools.partial(run, kind=options.kind, failing=failing, seconds=options.shrink)
    kinds, reasons = collections.defaultdict(collections.Counter), collections.Counter()
    redrawn = 0
    for seed, device, program, outcome in seeds.outcomes(examine, options):
        kinds[program.kind][outcome.verdict] += 1
        redrawn += program.attempt
        if outcome.reason:
            reasons[outcome.verdict, outcome.reason] += 1
        if options.show or outcome.verdict in failing:
            print(f"{program.listing()}\nseed {seed} on {device}:", *outcome, "\n", flush=True)
    total = sum(kinds.values(), collections.Counter())
    for kind, verdicts in sorted(kinds.items()):
        print(f"{kind}: {dict(verdicts)}")
    for (verdict, reason), count in reasons.most_common():
        print(f"{count:6} {verdict}: {reason}")
    print(
        f"{total.total()} programs: {total['right']} right, {total['wrong']} wrong, "
        f"{total['error']} errors, {total['refused']} refused "
        f"({total['refused'] / total.total():.2%}); {redrawn} more were ill-conditioned; "
        f"{time.monotonic() - start:.0f} s"
    )
    return bool(total["wrong"] or total["error"])


if __name__ == "__main__":
    sys.exit(main())
