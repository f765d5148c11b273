"""Counting, moving and picking the bits of integers, in a kernel."""

from kaio.dsl._intrinsics._bits import (
    extract,
    insert,
    leading_zeros,
    mul_high,
    permute_bytes,
    popcount,
    reverse,
    rotate_left,
    rotate_right,
    trailing_zeros,
)

__all__ = [
    "extract",
    "insert",
    "leading_zeros",
    "mul_high",
    "permute_bytes",
    "popcount",
    "reverse",
    "rotate_left",
    "rotate_right",
    "trailing_zeros",
]
