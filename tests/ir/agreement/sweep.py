"""Compares the validator with ptxas, on cases made from the instruction table."""

import argparse
import random
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from kaio.ir import isa
from tests.ir.agreement import cases, judges, strictness
from tests.ir.forms import sample_of


class Disagreement(NamedTuple):
    case: cases.Case
    kaio: str | None
    ptxas: str | None

    def __str__(self):
        refuser = f"kaio refuses: {self.kaio}" if self.kaio else f"ptxas refuses: {self.ptxas}"
        return f"{self.case}\n    only {refuser[:170]}"


def generate(rows, forms, misses, seed):
    """Return cases for up to `forms` forms of each row, and `misses` near misses of each row."""
    found = {}
    for row in rows:
        rng, sample = random.Random(f"{row.pattern} {seed}"), sample_of(row, forms, seed)
        for form in sample:
            found |= dict.fromkeys(cases.across_targets(form, rng))
        at_home = [f for f in sample if all(n.met_by(cases.HOME[0]) for _, n in f.needs)]
        for _ in range(misses if at_home else 0):
            found[cases.near_miss(rng.choice(at_home), rng)] = None
    return list(found)


def compare(all_cases):
    """Return the disagreements, and how many cases had each outcome."""
    groups, disagreements, counts = defaultdict(list), [], Counter()
    for case in all_cases:
        groups[case.target, case.version].append(case)
    for group in groups.values():
        for case, theirs in judges.ptxas_verdicts(group).items():
            ours = judges.kaio_verdict(case)
            if theirs and not ours:
                # In a batch, an error in ptxas's own macros is blamed on an innocent line.
                theirs = judges.ptxas_verdicts([case])[case]
            if (ours is None) == (theirs is None):
                counts["both refuse" if ours else "both accept"] += 1
            elif ours and strictness.excuse(case, ours):
                counts["stricter on purpose"] += 1
            else:
                counts["disagree"] += 1
                disagreements.append(Disagreement(case, ours, theirs))
    return disagreements, counts


def _kind(disagreement):
    case = disagreement.case
    reason = re.sub(r"'.*'|\S*[\d.]\S*|its forms.*", "", disagreement.kaio or disagreement.ptxas)
    return bool(disagreement.kaio), case.mnemonic.partition(".")[0], case.change, reason


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.ir.agreement", description=__doc__)
    parser.add_argument("names", nargs="*", help="only rows whose pattern begins so, as cp.async")
    parser.add_argument("--forms", type=int, default=200, help="the most forms of a row")
    parser.add_argument("--misses", type=int, default=400, help="near misses of each row")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=2, help="examples of each kind of disagreement")
    args = parser.parse_args()
    wanted = re.compile("|".join(rf"{re.escape(name)}\b" for name in args.names))
    rows = [row for row in isa.ROWS if wanted.match(row.pattern)]
    disagreements, counts = compare(generate(rows, args.forms, args.misses, args.seed))
    kinds = defaultdict(list)
    for disagreement in disagreements:
        kinds[_kind(disagreement)].append(disagreement)
    for _, examples in sorted(kinds.items()):
        for disagreement in examples[: args.show]:
            print(disagreement)
    print(f"{counts.total()} cases of {len(rows)} rows:", dict(counts))
    return bool(disagreements)
