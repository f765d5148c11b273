"""How a loss is split over devices, and batched under `vmap`."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from kaio._operators._splitting import Caller, Splitting


class LossSplitting(Splitting):
    """For an operator whose options are the ignored index, the smoothing and the reduction."""

    def __init__(self, rows: str) -> None:
        super().__init__({rows: "... _", "targets": "...", "out": "..."})

    def on_shards(self, call: Caller, given: dict[str, Any], options: Any) -> Sequence[Any]:
        ignored, smoothing, reduction = options
        if reduction != "mean":
            return call(given, options)
        # The shards may count different numbers of rows, so their means can't be averaged.
        (total,) = call(given, (ignored, smoothing, "sum"))
        return [total / _counted(given["targets"], ignored).sum()]

    def batch(
        self,
        call: Caller,
        given: dict[str, Any],
        mapped: Collection[str],
        outputs: Sequence[str],
        options: tuple[Any, ...],
    ) -> Sequence[Any] | None:
        ignored, smoothing, reduction = options
        made = super().batch(call, given, mapped, outputs, (ignored, smoothing, "none"))
        if made is None or reduction == "none":
            return made
        total = _sum_by_sample(made[0])
        if reduction == "sum":
            return [total]
        counted = _counted(given["targets"], ignored)
        return [total / (_sum_by_sample(counted) if "targets" in mapped else counted.sum())]


def _counted(targets: Any, ignored: int) -> Any:
    """Both frameworks would wrap an index that the targets' dtype can't hold."""
    bits, is_unsigned = 8 * targets.dtype.itemsize, "uint" in str(targets.dtype)
    least = 0 if is_unsigned else -(2 ** (bits - 1))
    return targets != ignored if least <= ignored < least + 2**bits else targets == targets


def _sum_by_sample(x: Any) -> Any:
    return x.reshape(x.shape[0], math.prod(x.shape[1:])).sum(1)
