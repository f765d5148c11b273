"""Hash chains: SHA-256, applied again and again to a 32-byte seed."""

import hashlib
import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array2D, i32, u32

PRIMES = [p for p in range(2, 312) if all(p % d for d in range(2, p))]
INITIAL = np.array([int(math.sqrt(p) % 1 * 2**32) for p in PRIMES[:8]], np.uint32)
K = np.array([int(p ** (1 / 3) % 1 * 2**32) for p in PRIMES], np.uint32)


def rotate(v, n):
    return ((v >> n) | (v << (32 - n))) & 0xFFFFFFFF


def sha256(words):
    w = [*words, 0x80000000, 0, 0, 0, 0, 0, 0, 256]
    for t in range(16, 64):
        s0 = rotate(w[t - 15], 7) ^ rotate(w[t - 15], 18) ^ (w[t - 15] >> 3)
        s1 = rotate(w[t - 2], 17) ^ rotate(w[t - 2], 19) ^ (w[t - 2] >> 10)
        w.append((w[t - 16] + s0 + w[t - 7] + s1) & 0xFFFFFFFF)
    a, b, c, d, e, f, g, h = INITIAL
    for t in range(64):
        t1 = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + K[t] + w[t]
        t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c))
        a, b, c, d, e, f, g, h = t1 + t2, a, b, c, d + t1, e, f, g
    return [u + v for u, v in zip(INITIAL, (a, b, c, d, e, f, g, h), strict=True)]


@kaio.kernel
def sha256_chain(seeds: Array2D[u32], length: i32, out: Array2D[u32]):
    i = kaio.global_idx.x
    if i < len(seeds):
        digest = [seeds[i, k] for k in range(8)]
        for _ in range(length):
            digest = sha256(digest)
        out[i] = digest


def make(rng, small):
    n, length = (5, 2) if small else (2**19, 16)
    seeds = rng.integers(0, 2**32, (n, 8), np.uint32)
    return Problem((seeds, np.int32(length), poisoned((n, 8), np.uint32)), (n,), (n,))


def reference(seeds, length, out):
    digests = [seed.astype(">u4").tobytes() for seed in seeds]
    for _ in range(length):
        digests = [hashlib.sha256(each).digest() for each in digests]
    return np.frombuffer(b"".join(digests), ">u4").astype(np.uint32).reshape(out.shape)


CASES = [Case(sha256_chain, make, reference)]
