"""Loops over the bytes of text."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, i32, u8, u32

FNV_OFFSET = 0x811C9DC5
FNV_PRIME = 0x01000193


@kaio.kernel
def hash_lines(text: Array[u8], starts: Array[i32], hashes: Array[u32]):
    """Take the FNV-1a hash of each line, whatever the case of its letters."""
    i = kaio.global_idx.x
    if i < len(starts):
        h = FNV_OFFSET
        position = starts[i]
        while position < len(text) and text[position] != ord("\n"):
            byte = text[position]
            if ord("A") <= byte <= ord("Z"):
                byte += 32
            h = ((h ^ byte) * FNV_PRIME) & 0xFFFFFFFF
            position += 1
        hashes[i] = h


def make_lines(rng, small):
    lines, longest = (20, 12) if small else (3_000_000, 72)
    lengths = rng.integers(1, longest + 1, lines)
    ends = np.cumsum(lengths)
    text = np.frombuffer(rng.bytes(ends[-1]), np.uint8) % 64 + ord("0")
    text[ends[:-1] - 1] = ord("\n")  # The last line ends with the text.
    arguments = text, (ends - lengths).astype(np.int32), poisoned(lines, np.uint32)
    return Problem(arguments, (len(text), lines), (lines,))


def lines_reference(text, starts, hashes):
    expected = []
    for line in text.tobytes().lower().split(b"\n"):
        h = FNV_OFFSET
        for byte in line:
            h = (h ^ byte) * FNV_PRIME % 2**32
        expected.append(h)
    return np.uint32(expected)


CASES = [Case(hash_lines, make_lines, lines_reference)]
