"""Describes the axes along which an op's work can be split, for `vmap` and for sharded arrays."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from kaio._operators._arrays import broadcast_to

#: A label for each axis of an array, or None for an axis that the op needs whole.
Labels = tuple[Hashable, ...]
#: Calls the op on arguments by name and options, and returns its outputs.
Caller = Callable[[dict[str, Any], tuple[Any, ...]], Sequence[Any]]


class Splitting:
    """The batch, head and row axes of an op's arguments and outputs, labelled as in `einsum`.

    A pattern such as "batch head _ _" has a word for each axis. `_` is an axis that can't be
    split, and a leading `...` is any number that can. Cutting every array along one label cuts the
    work. An array that lacks the label, or has size 1 there, is shared by the pieces, and an output
    that lacks it is the sum of theirs. The name "*" stands for all arrays that are not named.
    """

    def __init__(
        self, patterns: Mapping[str, str], broadcasts: bool = False, shaped_by: Sequence[str] = ()
    ) -> None:
        """With `broadcasts`, the arguments' leading axes may differ as NumPy allows.

        If only some arguments can give the results an axis, `shaped_by` names them.
        """
        self._patterns, self._broadcasts, self._shaped_by = patterns, broadcasts, shaped_by

    def words(self, name: str, ranks: Mapping[str, int], options: Sequence[Any]) -> list[str]:
        """Return an array's pattern. `ranks` has the number of axes of each array argument."""
        return self._patterns.get(name, self._patterns.get("*", "")).split()

    def labels(
        self, name: str, rank: int, ranks: Mapping[str, int], options: Sequence[Any]
    ) -> Labels:
        words: list[Any] = self.words(name, ranks, options)
        if words[:1] == ["..."]:  # counted from the end, so that they line up as in broadcasting
            words[:1] = range(len(words) - 1 - rank, 0)
        aligned = [*["_"] * rank, *words][len(words) :]
        return tuple(None if word == "_" else word for word in aligned)

    def batch(
        self,
        call: Caller,
        given: dict[str, Any],
        mapped: Collection[str],
        outputs: Sequence[str],
        options: tuple[Any, ...],
    ) -> Sequence[Any] | None:
        """Make one call for a whole `vmap`, or return None if that takes a loop.

        The arguments in `mapped` have the mapped axis first, and so do the results.
        """
        ranks = sample_ranks(given, mapped)
        words = {name: self.words(name, ranks, options) for name in (*ranks, *outputs)}
        firsts = {tuple(words[name][:1]) for name in (*mapped, *outputs)}
        if len(firsts) > 1 or (first := firsts.pop()) in ((), ("_",)):
            return None
        split = {name: given[name] for name in ranks if tuple(words[name][:1]) == first}
        count = given[next(iter(mapped))].shape[0]
        if self._shaped_by and not any(name in mapped for name in self._shaped_by):
            name = self._shaped_by[0]
            split[name] = broadcast_to(given[name], (count, *given[name].shape))
            mapped = [*mapped, name]
        if first == ("...",):
            leading = {name: ranks[name] - len(words[name]) + 1 for name in split}
            return call(given | self._with_axis(split, mapped, count, leading), options)
        # The op takes no further axis, so merge the mapped one with its first.
        for name, x in split.items():
            sample = x.shape[1:] if name in mapped else x.shape
            missing = (1,) * (len(words[name]) - len(sample))
            split[name] = x.reshape(count if name in mapped else 1, *missing, *sample)
        size = next((x.shape[1] for x in split.values() if x.shape[1] != 1), 1)
        merged = {
            name: broadcast_to(x, (count, size, *x.shape[2:])).reshape(count * size, *x.shape[2:])
            for name, x in split.items()
        }
        return [x.reshape(count, size, *x.shape[1:]) for x in call(given | merged, options)]

    def on_shards(self, call: Caller, given: dict[str, Any], options: Any) -> Sequence[Any]:
        """Compute the op on sharded arrays. `call` cuts the work as the labels allow."""
        return call(given, options)

    def _with_axis(
        self, arrays: dict[str, Any], mapped: Collection[str], count: int, leading: dict[str, int]
    ) -> dict[str, Any]:
        """Make the mapped axis the first of the `leading` axes that the arrays share."""
        if not self._broadcasts:
            return {
                name: x if name in mapped else broadcast_to(x, (count, *x.shape))
                for name, x in arrays.items()
            }
        most = max(0, *leading.values())  # an array may also lack axes that its pattern names
        return {
            name: x.reshape(count, *(1,) * (most - leading[name]), *x.shape[1:])
            for name, x in arrays.items()
            if name in mapped
        }


def sample_ranks(given: Mapping[str, Any], mapped: Collection[str] = ()) -> dict[str, int]:
    """Return the number of axes of each array, without the mapped one."""
    return {name: x.ndim - (name in mapped) for name, x in given.items() if hasattr(x, "ndim")}


#: For an op that works element by element.
ELEMENTWISE = Splitting({"*": "..."}, broadcasts=True)
