"""MinHash signatures of documents, from MurmurHash3 of each three tokens in a row."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, i32, u32

MASK = 0xFFFFFFFF
SHINGLE = 3


def rotate(v, bits):
    return ((v << bits) | (v >> (32 - bits))) & MASK


def murmur3(words, seed):
    h = seed
    for word in words:
        k = (word * 0xCC9E2D51) & MASK
        k = (rotate(k, 15) * 0x1B873593) & MASK
        h = (rotate(h ^ k, 13) * 5 + 0xE6546B64) & MASK
    h ^= 4 * SHINGLE
    h = ((h ^ (h >> 16)) * 0x85EBCA6B) & MASK
    h = ((h ^ (h >> 13)) * 0xC2B2AE35) & MASK
    return h ^ (h >> 16)


@kaio.kernel
def min_hash(tokens: Array[u32], starts: Array[i32], seeds: Array[u32], signatures: Array2D[u32]):
    slot, document = kaio.global_idx.x, kaio.global_idx.y
    if slot >= len(seeds) or document >= len(signatures):
        return
    lowest = MASK
    for i in range(starts[document], starts[document + 1] - SHINGLE + 1):
        lowest = min(lowest, murmur3(tokens[i : i + SHINGLE], seeds[slot]))
    signatures[document, slot] = lowest


def make_signatures(rng, small):
    documents, slots, longest = (5, 6, 9) if small else (20_000, 128, 300)
    lengths = rng.integers(SHINGLE, longest + 1, documents)
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    tokens = rng.integers(0, 50_000, starts[-1], np.uint32)
    seeds = rng.integers(0, 2**32, slots, np.uint32)
    arguments = tokens, starts, seeds, poisoned((documents, slots), np.uint32)
    return Problem(arguments, (documents, slots), (slots, documents), (4, 2) if small else (128, 2))


def signatures_reference(tokens, starts, seeds, signatures):
    def signature(document):
        shingles = np.lib.stride_tricks.sliding_window_view(document, SHINGLE).tolist()
        return [min(murmur3(words, seed) for words in shingles) for seed in seeds.tolist()]

    return [signature(document) for document in np.split(tokens, starts[1:-1])]


CASES = [Case(min_hash, make_signatures, signatures_reference)]
