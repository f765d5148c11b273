"""Finds the k-th token in rank without sorting: a radix selection, one digit in each pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import kaio
from kaio import i32, u16, u32, u64
from kaio.ops._sample._share import Share

_UNSIGNED = {16: u16, 32: u32, 64: u64}


class Cut(NamedTuple):
    """The tokens that rank before one with this logit and index."""

    logit: Any
    token: Any

    def keeps(self, logit: Any, token: Any) -> Any:
        return (logit > self.logit) | ((logit == self.logit) & (token < self.token))


def _flipped(bits: Any, width: int) -> Any:
    """Map a float's bits to an integer that falls as the float rises, or map that back."""
    return bits if bits >> width - 1 != 0 else bits ^ (1 << width - 1) - 1


class Selection:
    """Every thread of the block makes each call. Each has one bin of the histogram."""

    def __init__(self, share: Share) -> None:
        self._share, self._stored = share, share.row.dtype
        self._key_type = u64 if self._stored.bits == 64 else u32
        bins, found = kaio.shared(i32, share.lanes), kaio.shared(i32, 3)
        self._bins, self._found = bins, found

    def _key(self, logit: Any) -> Any:
        # Adding zero gives -0.0 the key of 0.0.
        bits = kaio.bitcast(self._stored(logit + 0.0), _UNSIGNED[self._stored.bits])
        return _flipped(self._key_type(bits), self._stored.bits)

    def _logit(self, key: Any) -> Any:
        """Return a key's logit, or the least finite one if it is less or NaN."""
        bits = _UNSIGNED[self._stored.bits](_flipped(key, self._stored.bits))
        dtype = self._share.dtype
        return kaio.math.fmax(dtype(kaio.bitcast(bits, self._stored)), dtype(self._stored.min))

    def _kth_least(self, each_key: Callable[..., None], k: Any, bits: Any, dtype: Any) -> Any:
        """Return the k-th least key, how many of its equals are among the k, and how many exist.

        `each_key(count)` calls `count` with this thread's keys. If there are fewer than `k` in all,
        the result has every bit set.
        """
        bins, found, lane = self._bins, self._found, kaio.thread_idx.x
        width = self._share.lanes.bit_length() - 1
        known, equals, shift = dtype(0), i32(0), u32(bits)
        while shift > 0:
            size = min(shift, u32(width))
            shift, last = shift - size, i32((u32(1) << size) - 1)
            known <<= size

            def count(key: Any, known: Any = known, shift: Any = shift, last: Any = last) -> None:
                if (digit := (dtype(key) >> shift) ^ known) <= dtype(last):
                    kaio.atomic.add(bins, i32(digit), 1, scope="block")

            bins[lane] = 0
            kaio.barrier()
            each_key(count)
            kaio.barrier()
            own = bins[lane]
            before = i32(kaio.block.cumsum(u32(own))) - own
            if before < k and lane <= last and (k <= before + own or lane == last):
                found[:] = lane, before, own
            kaio.barrier()
            known, k, equals = known | dtype(found[0]), k - found[1], found[2]
        return known, k, equals

    def floor(self, greatest: Any, k: Any) -> Any:
        """Return the k-th of the threads' greatest logits. The row's k-th is at least that."""
        key, bits = self._key(greatest), self._stored.bits
        return self._logit(self._kth_least(lambda count: count(key), k, bits, self._key_type)[0])

    def cut(self, floor: Any, k: Any) -> Cut:
        """Return the cut after the first `k` tokens, or after all that reach `floor`."""
        share = self._share

        def logits(count: Any) -> None:
            share.fold(lambda _, x, token: count(self._key(x)) if x >= floor else None, None)

        key, wanted, equals = self._kth_least(logits, k, self._stored.bits, self._key_type)
        logit, stop = self._logit(key), share.length

        def tied_tokens(count: Any) -> None:
            share.fold(lambda _, x, token: count(token) if x == logit else None, None)

        if wanted < equals:
            stop = i32(self._kth_least(tied_tokens, wanted, share.length.bit_length(), u32)[0]) + 1
        return Cut(logit, stop)
