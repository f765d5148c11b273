"""The kernel that draws a token, with one block for each row.

Top-k is an exact selection. Top-p is met by rejection: a draw stands if the tokens that rank before
it have less than the share `top_p`. Otherwise the next draw is made from those tokens alone, which
include all that top-p keeps. So the result has exactly the distribution of the kept tokens.
"""

import functools
import math
from typing import Any

import kaio
from kaio import f32, i32, i64, u64
from kaio.ops._axes import power_of_two
from kaio.ops._rows._shares import row_of
from kaio.ops._sample._select import Cut, Selection
from kaio.ops._sample._share import LOADS, RUN, Share


def lanes_for(tokens: int) -> int:
    """The block's size depends on nothing else, so neither the batch nor the GPU changes a draw."""
    return next((n for n in (64, 256) if power_of_two(tokens) <= n * RUN * LOADS), 1024)


def _faster(a: Any, b: Any) -> Any:
    return b if b[0] > a[0] else a


class _Draws:
    """Draws from the tokens that a cut keeps, by two races: for a thread, and then in its share.

    In a race, each entrant's weight is divided by an exponential variate, and the greatest wins.
    That needs no running sum, whose rounding could pick a token of weight 0.
    """

    def __init__(self, share: Share, top: Any, temperature: Any, seed: Any, stream: Any) -> None:
        self.share, self.top, self.seed, self.stream = share, top, seed, stream
        # The scale stays above 0, as it may multiply an infinity.
        self.scale = max(share.dtype(math.log2(math.e)) / temperature, share.dtype(2.0**-126))

    def weight(self, cut: Cut, logit: Any, token: Any) -> Any:
        weight = kaio.fast.exp2((logit - self.top) * self.scale)
        weight = self.share.dtype(1) if logit == self.top else weight
        return weight if cut.keeps(logit, token) else self.share.dtype(0)

    def own_weight(self, cut: Cut) -> Any:
        zero = self.share.dtype(0)
        return self.share.fold(lambda total, x, token: total + self.weight(cut, x, token), zero)

    def _speed(self, weight: Any, race: Any, entrant: Any) -> Any:
        word = kaio.random.bits(self.seed, (u64(race) << 32 | u64(entrant), self.stream), u64)
        # Small variates decide a race, and this form keeps all their bits.
        fraction = min((f32(word) + f32(0.5)) * f32(2.0**-64), f32(1 - 2.0**-24))
        return weight / -math.log1p(-fraction)

    def draw(self, cut: Cut, own_weight: Any, number: Any) -> Cut:
        """Return the token of draw `number` with its logit, which is also the cut before it."""
        share, lane = self.share, kaio.thread_idx.x
        _, winner = kaio.block.reduce((self._speed(own_weight, 2 * number, lane), lane), _faster)
        best = share.dtype(-1), self.top, i32(0)
        for place in kaio.range(lane, share.runs * RUN, share.lanes, unroll=False):
            token = share.first_token(winner, place // RUN) + i32(place % RUN)
            if token < share.length:
                logit = share.dtype(share.row[token])
                if (weight := self.weight(cut, logit, token)) > 0:
                    best = _faster(best, (self._speed(weight, 2 * number + 1, token), logit, token))
        return Cut(*kaio.block.reduce(best, _faster)[1:])

    def token(self, cut: Cut, top_p: Any) -> Any:
        limit, number = self.share.dtype(0), i32(0)
        while True:
            own = self.own_weight(cut)
            total = kaio.block.sum(own)
            if number == 0:
                limit = top_p * total
            elif total < limit or total == 0:
                break
            cut, number = self.draw(cut, own, number), number + 1
            if not top_p < 1:
                break
        return cut.token


def _setting(given: Any, dtype: Any) -> Any:
    """Return this row's value of a number or an array."""
    return dtype(row_of(given, kaio.block_idx.x)[0] if getattr(given, "ndim", 0) else given)


def _first_greatest(share: Share, top: Any, greatest: Any) -> Any:
    share.narrow(top, greatest)
    own = share.fold(lambda first, x, token: min(first, token) if x == top else first, share.length)
    return kaio.block.min(own)


@functools.cache
def kernel(lanes: int) -> Any:
    @kaio.kernel(block=lanes, any_size=True)
    def sample(
        logits: Any, out: Any, temperature: Any, top_k: Any, top_p: Any, seed: Any, shares: i32
    ) -> None:
        """If `shares` is 1, rows share a seed, and each takes a stream of its own from it."""
        share = Share(row_of(logits, kaio.block_idx.x), lanes)
        selection = Selection(share)
        heat, p = _setting(temperature, share.dtype), _setting(top_p, share.dtype)
        k, key = _setting(top_k, i64), _setting(seed, u64)
        greatest = share.greatest()
        top = kaio.block.max(greatest)
        if top == -math.inf:
            token = i32(0)
        elif not heat > 0 or k == 1:
            token = _first_greatest(share, top, greatest)
        else:
            cut = Cut(share.dtype(-math.inf), i32(0))
            if 0 < k < share.length:
                floor = selection.floor(greatest, i32(k))
                share.narrow(floor, greatest)
                cut = selection.cut(floor, i32(k))
            token = _Draws(share, top, heat, key, kaio.block_idx.x * shares).token(cut, p)
        if kaio.thread_idx.x == 0:
            row_of(out, kaio.block_idx.x)[0] = token

    return sample
