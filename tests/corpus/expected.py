"""What each kernel in cuda/ must leave in `out`, which starts as zeros."""

import math

import numpy as np

BLOCK, SIZE = 128, 256
X = np.random.default_rng(0).integers(1, 1000, SIZE).astype(np.int32)
_I = np.arange(SIZE)
_T = _I % BLOCK


def _each(function):
    return np.array([function(x) for x in X.tolist()])


def _within(size, function):
    return np.concatenate([np.broadcast_to(function(part), size) for part in X.reshape(-1, size)])


def _first(*values):
    return np.pad(values, (0, SIZE - len(values)))


def _block_sums(count):
    return _within(BLOCK, lambda part: part[:count].sum()) * (_T == 0)


def _switch(x):
    cases = [3 * x + 15, 3 * x, x ^ 0x55, X[0], x >> 1, x >> 1, x.bit_count(), x // 7, x * x, 0]
    return [*cases, -1, -1][x % 12]


def _elementary(x):
    circular = math.sin(x) + math.cos(x * 2**20) + math.tan(x / 8) + math.atan2(x, 3)
    powers = math.exp(-x) + math.log1p(x) + x**1.5 + math.cbrt(x) + math.hypot(x, 2)
    return circular + powers + math.tanh(x) + math.asinh(x)


def _special(x):
    gammas = math.erf(x) + math.erfc(x / 2) + math.lgamma(x + 1) + math.gamma(x / 4 + 1)
    exact = math.fmod(x * 64, 7) + math.remainder(x * 8, 3) + 4 * x + math.floor(x + 0.5)
    return gammas + exact + 2**x + math.log10(x + 1)


def _intrinsics(x):
    high, low = divmod(x, 256)
    bits = 32 - x.bit_length() + (x & -x).bit_length() + int(f"{low:08b}"[::-1], 2)
    scalar = x // 4 + high + 2 * x + abs(x - 500) + high + low + abs(x - 100)
    return bits + scalar + 256 * high + min(low + 240, 255) + 256 * max(high, 1) + max(low, 128)


def _near(function, scale=128):
    """A float is matched to within a unit."""
    return 1000.0 * _each(lambda x: function(x / scale))


_REVERSED = _within(BLOCK, np.flip)
_SCANNED = _within(BLOCK, np.cumsum)
_COUNTED = _within(BLOCK, lambda part: np.bincount(part % BLOCK, minlength=BLOCK))
_LOCKED = _first(X[_T % 32 < 2].sum())

EXPECTED = {
    "language": {
        "recursion": np.array([0, 1, 1, 2, 3, 5, 8])[X % 7],
        "mutual_recursion": 50 * (X % 10) * (X % 10 + 1) + X % 10 + 1,
        "virtual_calls": X * X + 3 * (X % 3),
        "function_pointers": np.choose(X % 3, [2 * X, -X, X * X]),
        "switch_table": _each(_switch),
        "structures": 2 * X - 3 + np.array([1, 20, 300])[X % 3] + 1000 * (X % 2),
        "initial_values": _each(
            lambda x: 800 + [2, 3, 5, 7][x % 4] + b"en"[x % 2] + 10 + x % 2 * 10
        ),
        "stack": _each(lambda x: sum(n * n for n in range(x % 9 + 1))),
        "barriers_in_a_function": X + BLOCK - 1 - _T,
        "generic_pointers": np.choose(_T % 3, [X, 1009, 7]),
        "wide_integers": _each(lambda x: ((x << 90) + 12345) // (x + 77) % 1000003),
        "copies": X % 8 + 8 * (X >> 1) + 50000 * (X % 13 == 4),
    },
    "maths": {
        "elementary_f32": _near(_elementary),
        "elementary_f64": _near(_elementary),
        "special_f32": _near(_special),
        "special_f64": _near(_special),
        "huge_angles": _near(lambda x: math.sin(x * 2**200) + math.cos(x * 2**60), 1),
        "inverses": _near(lambda x: 1.5 * x + 0.1 + math.sin(math.pi * x) + (x + 1) ** -0.5, 1024),
        "fast": _near(lambda x: math.sin(x) + math.exp(-x) + math.log1p(x) + x / 3 + min(x, 1)),
        "narrow_floats": 5 * (X % 16) + 4 + 8 * np.maximum(X % 16, 4),
        "integer_intrinsics": _each(_intrinsics),
    },
    "groups": {
        "tile_sum": _within(8, np.sum),
        "tile_scan": _within(32, np.cumsum),
        "wide_tile_max": _within(64, np.max),
        "labeled_sum": _within(32, lambda part: [part[part % 3 == x % 3].sum() for x in part]),
        "binary_rank": _within(32, lambda p: [(p[:n] % 2 == p[n] % 2).sum() for n in range(32)]),
        "coalesced_tickets": _first(*[1] * (X % 2).sum()),
        "copy_together": _REVERSED,
        "grid_sync": X[::-1],
        "votes": 10000 * _within(BLOCK, lambda part: (part % 2).sum())
        + _within(32, lambda p: 100 * (p > 500).sum() + np.bincount(p % 4)[p % 4]),
        "reconvergence": np.full(SIZE, 32),
        "cluster_swap": np.roll(X, BLOCK),
    },
    "synchronisation": {
        "histogram": np.bincount(X % 8, minlength=SIZE),
        "narrow_atomics": _within(BLOCK, lambda p: np.tile(np.bincount(p[:16] % 4, None, 4), 32)),
        "float_maximum": _within(BLOCK, np.max),
        "message_passing": X[-1] * (_T == 0),
        "semaphore": _LOCKED,
        "spin_lock": _LOCKED,
        "last_block": _first(X.sum()),
        "split_barrier": _within(BLOCK, lambda part: np.roll(part, -3)),
        "latched": X[::-1],
        "barrier_copy": _REVERSED,
        "thread_pipeline": X + np.roll(X, BLOCK),
        "block_pipeline": np.tile(X.reshape(4, 64).sum(axis=0)[::-1], 4),
    },
    "idioms": {
        "tree_sum": _block_sums(BLOCK),
        "bitonic_sort": _within(BLOCK, np.sort),
        "swap_loop": _first(2**16),
        "hash_set": _within(BLOCK, lambda part: len(set(part))),
        "half_atomics": _within(BLOCK, lambda part: 3 * BLOCK + (part % 2).sum()),
        "padded_copies": 1 + _within(32, lambda part: np.append(part[1:], part[-1]))[_I ^ 1],
        "cached_vectors": _within(4, np.flip),
        "standard_library": _near(
            lambda x: abs(x + 1j) + np.exp(-x - 1j).real + ((x + 1j) ** 0.5).imag
        ),
        "carry_chain": 7 * (X >= 512),
        "named_barriers": _within(BLOCK, lambda part: np.pad(part[:64] + part[64:], (64, 0))),
        "pipeline_primitives": (X * (_I % 2 == 0))[::-1],
        "median": np.sort([np.roll(X, -n) for n in range(7)], axis=0)[3],
        "bulk_store": _REVERSED,
    },
    "cub": {
        "sum_by_warps": _block_sums(BLOCK),
        "sum_by_raking": _block_sums(BLOCK),
        "partial_sum_by_warps": _block_sums(70),
        "partial_sum_by_raking": _block_sums(70),
        "scan_by_raking": _SCANNED,
        "scan_by_warps": _SCANNED,
        "odd_warp_sum": _block_sums(7),
        "radix_sort": np.sort(X),
        "radix_sort_pairs": _within(BLOCK, lambda part: np.argsort(-part, kind="stable")),
        "merge_sort": np.sort(X),
        "warp_sort": _within(16, np.sort),
        "histogram_by_sorting": _COUNTED,
        "histogram_by_atomics": _COUNTED,
        "heads": _within(BLOCK, lambda part: np.diff(part % 2, prepend=2) != 0),
    },
}
#: The kernels that need more than the oldest target.
FIRST_SM = {"cluster_swap": 90, "bulk_store": 90}
COOPERATIVE = ("grid_sync",)
