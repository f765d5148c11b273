"""How `vmap` and sharding may cut a call of attention."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kaio._operators._splitting import Splitting
from kaio.ops._attention._arguments import Options

#: With these, a piece's results depend on where it lies in the whole.
_NEED_THE_WHOLE = frozenset(["dropout", "starts", "pages"])


class AttentionSplitting(Splitting):
    def __init__(self, by_query: Collection[str]) -> None:
        """`by_query` names the arrays with one number for each query."""
        patterns = {"sinks": "head", "key_lengths": "batch", "*": "batch head _ _"}
        super().__init__(patterns | dict.fromkeys(by_query, "batch head _"))

    def words(self, name: str, ranks: Mapping[str, int], options: Sequence[Any]) -> list[str]:
        count = len(Options._fields)
        own, learned = Options(*options[:count]), options[count:]
        is_whole = own.score or own.mask or not _NEED_THE_WHOLE.isdisjoint(own.names)
        is_whole = is_whole or any("bias" in each for each in learned)
        return [] if is_whole else super().words(name, ranks, options)
