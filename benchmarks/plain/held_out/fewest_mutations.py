"""Sankoff's algorithm: the cheapest mutations on a family tree that explain each site of DNA."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned

BASES, MOST_SPECIES, UNKNOWN, IMPOSSIBLE = 4, 32, 4, 10**6


@kaio.kernel
def fewest_mutations(children, costs, alignment, scores):
    site = kaio.global_idx.x
    species, sites = alignment.shape
    if site >= sites:
        return
    # The species come first, then their ancestors, each after its two children.
    best = kaio.local(kaio.i32, (2 * MOST_SPECIES - 1, BASES))
    for leaf, seen in enumerate(alignment[:, site]):
        for base in range(BASES):
            best[leaf, base] = 0 if seen in (base, UNKNOWN) else IMPOSSIBLE
    for node, (left, right) in enumerate(children, start=species):
        for base in range(BASES):
            best[node, base] = sum(
                min(costs[base, other] + best[child, other] for other in range(BASES))
                for child in (left, right)
            )
    scores[site] = min(best[2 * species - 2])


def make(rng, small):
    species, sites = (6, 20) if small else (MOST_SPECIES, 1_000_000)
    roots, children = list(range(species)), []
    for node in range(species, 2 * species - 1):
        rng.shuffle(roots)
        children.append((roots.pop(), roots.pop()))
        roots.append(node)
    costs = np.int32([[0, 5, 2, 5], [5, 0, 5, 2], [2, 5, 0, 5], [5, 2, 5, 0]])
    alignment = rng.integers(0, UNKNOWN + 1, (species, sites), np.uint8)
    arguments = np.int32(children), costs, alignment, poisoned(sites, np.int32)
    return Problem(arguments, (species, sites), (sites,), (8,) if small else (128,))


def reference(children, costs, alignment, scores):
    bases = np.arange(BASES)[:, None]
    best = [np.where((row == bases) | (row == UNKNOWN), 0, IMPOSSIBLE) for row in alignment]
    for pair in children:
        best.append(sum((costs[:, :, None] + best[child]).min(axis=1) for child in pair))
    return best[-1].min(axis=0)


CASES = [Case(fewest_mutations, make, reference)]
