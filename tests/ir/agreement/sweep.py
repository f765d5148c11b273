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


def _place(form, at, spec):
    """Return what decides which operands ptxas takes, so that forms alike in it are tried once."""
    source = form.modifiers.get("A") if "mma" in form.opcode or form.opcode == "cvt" else None
    return form.row, source, at, spec._replace(count=min(spec.count, 3))


def generate(rows, forms, seed):
    """Yield cases made from up to `forms` forms of each row."""
    tried = set()
    for row in rows:
        rng, sample = random.Random(f"{row.pattern} {seed}"), sample_of(row, forms, seed)
        for form in sample:
            yield from cases.across_targets(form, rng)
        at_home = list(filter(cases.is_at_home, sample))
        for form in at_home[:2]:
            yield from cases.changed_modifiers(form, rng)
            yield from cases.changed_counts(form, rng)
        for form in at_home:
            for specs in form.signatures:
                for at, spec in enumerate(specs):
                    if (kind := _place(form, at, spec)) not in tried:
                        tried.add(kind)
                        yield from cases.changed_operand(form, specs, at)


def compare(all_cases, ask_ptxas=judges.ptxas_verdicts):
    """Return the disagreements, and how many cases had each outcome."""
    groups, disagreements, counts = defaultdict(dict), [], Counter()
    for case in {str(case): case for case in all_cases}.values():
        ours = judges.kaio_verdict(case)
        if ours and strictness.excuse(case, ours):
            # Either answer of ptxas would do, and on many of these it crashes or never ends.
            counts["refused by a listed rule"] += 1
        else:
            groups[case.target, case.version, ours is None][case] = ours
    for group in groups.values():
        for case, theirs in ask_ptxas(group).items():
            ours = group[case]
            if theirs and not ours:
                # In a batch, an error in ptxas's own macros is blamed on an innocent line.
                theirs = judges.ptxas_verdicts([case])[case]
            if (ours is None) == (theirs is None):
                counts["both refuse" if ours else "both accept"] += 1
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
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=2, help="examples of each kind of disagreement")
    args = parser.parse_args()
    wanted = re.compile("|".join(rf"{re.escape(name)}\b" for name in args.names))
    rows = [row for row in isa.ROWS if wanted.match(row.pattern)]
    made = [*generate(rows, args.forms, args.seed)]
    made += cases.special_registers() if wanted.match("mov") else ()
    disagreements, counts = compare(made)
    kinds = defaultdict(list)
    for disagreement in disagreements:
        kinds[_kind(disagreement)].append(disagreement)
    for _, examples in sorted(kinds.items()):
        for disagreement in examples[: args.show]:
            print(disagreement)
    print(f"{counts.total()} cases of {len(rows)} rows:", dict(counts))
    return bool(disagreements)
