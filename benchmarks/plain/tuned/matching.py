"""Exact matching of keys, and approximate matching of words."""

import functools

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, i32, u8, u32

EMPTY = 0
LONGEST = 32


def scramble(key):
    key = (key ^ (key >> 16)) * 0x85EBCA6B
    key = (key ^ (key >> 13)) * 0xC2B2AE35
    return key ^ (key >> 16)


@kaio.kernel
def hash_lookup(keys: Array[u32], values: Array[i32], queries: Array[u32], out: Array[i32]):
    i = kaio.global_idx.x
    if i < len(queries):
        capacity = len(keys)
        query = queries[i]
        slot = scramble(query) % capacity
        while keys[slot] != query and keys[slot] != EMPTY:
            slot = (slot + 1) % capacity
        out[i] = values[slot] if keys[slot] == query else -1


def make_table(rng, small):
    capacity, n = (101, 200) if small else (4_000_037, 2**24)
    # The table is 60% full, and holds the odd keys, so half of the queries miss.
    present = np.arange(1, capacity * 6 // 5, 2, dtype=np.uint32)
    homes = scramble(present) % capacity
    order, rank = homes.argsort(), np.arange(len(present))
    # Inserted in order of their homes, keys land there or just after the previous key.
    slots = np.maximum.accumulate(homes[order] - rank) + rank
    keys = np.full(capacity, EMPTY, np.uint32)
    keys[slots[slots < capacity]] = present[order][slots < capacity]
    values = rng.integers(0, 10**6, capacity, np.int32)
    queries = rng.integers(1, capacity * 6 // 5, n, np.uint32)
    return Problem((keys, values, queries, poisoned(n, np.int32)), (capacity, n), (n,))


def lookup_reference(keys, values, queries, out):
    table = dict(zip(keys, values, strict=True))
    return [table.get(query, -1) for query in queries]


@kaio.kernel
def edit_distance(
    a: Array2D[u8], a_lengths: Array[i32], b: Array2D[u8], b_lengths: Array[i32], out: Array[i32]
):
    pair = kaio.global_idx.x
    if pair < len(out):
        m, n = a_lengths[pair], b_lengths[pair]
        row = kaio.local(i32, LONGEST + 1)
        for j in range(n + 1):
            row[j] = j
        for i in range(1, m + 1):
            letter, diagonal = a[pair, i - 1], row[0]
            row[0] = i
            for j in range(1, n + 1):
                above = row[j]
                cost = 0 if letter == b[pair, j - 1] else 1
                row[j] = min(above + 1, row[j - 1] + 1, diagonal + cost)
                diagonal = above
        out[pair] = row[n]


def make_words(rng, small):
    n, longest = (40, 8) if small else (2**20, LONGEST)
    a, b = rng.integers(0, 4, (2, n, LONGEST), np.uint8)
    a_lengths, b_lengths = rng.integers(longest // 2, longest + 1, (2, n), np.int32)
    return Problem((a, a_lengths, b, b_lengths, poisoned(n, np.int32)), (n,), (n,))


def distance_reference(a, a_lengths, b, b_lengths, out):
    @functools.cache
    def edits(s, t):
        if not s or not t:
            return len(s) + len(t)
        return min(edits(s[1:], t) + 1, edits(s, t[1:]) + 1, edits(s[1:], t[1:]) + (s[0] != t[0]))

    pairs = zip(a, a_lengths, b, b_lengths, strict=True)
    return [edits(bytes(s[:m]), bytes(t[:n])) for s, m, t, n in pairs]


CASES = [
    Case(hash_lookup, make_table, lookup_reference),
    Case(edit_distance, make_words, distance_reference),
]
