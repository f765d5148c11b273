"""Runs many programs: `python -m tests.fuzz.fragments --programs 5000 --jobs 2`.

Odd seeds force random layouts.
"""

import collections
import sys

from tests.fuzz import seeds
from tests.fuzz.fragments.compare import run
from tests.fuzz.fragments.programs import generate


def main():
    options, verdicts = seeds.parser(__doc__).parse_args(), collections.Counter()
    for seed, device, verdict, detail in seeds.outcomes(run, options):
        verdicts[verdict] += 1
        if options.show:
            print(generate(seed).source)
        if verdict in ("wrong", "error"):
            print(f"seed {seed} on {device}: {verdict}: {detail}", flush=True)
    print(dict(verdicts))
    return bool(verdicts["wrong"] or verdicts["error"])


if __name__ == "__main__":
    sys.exit(main())
