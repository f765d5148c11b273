"""How a product is split over devices, and batched under `vmap`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kaio._operators._splitting import Caller, Splitting, sample_ranks


class ProductSplitting(Splitting):
    """For matmul's operator, whose first option is the epilogue and whose last is `Transposed`."""

    def words(self, name: str, ranks: Mapping[str, int], options: Sequence[Any]) -> list[str]:
        inner = "k" if options[0] is None else "_"  # an epilogue needs whole sums
        if name in ("a", "b"):
            last = ["m", inner] if name == "a" else [inner, "n"]
            turns = options[-1][name == "b"]
            return [inner] if ranks[name] == 1 else ["...", *(last[::-1] if turns else last)]
        result = ["m"] * (ranks["a"] > 1) + ["n"] * (ranks["b"] > 1)
        return ["...", *result]

    def batch(
        self,
        call: Caller,
        given: dict[str, Any],
        mapped: Collection[str],
        outputs: Sequence[str],
        options: tuple[Any, ...],
    ) -> Sequence[Any] | None:
        ranks = sample_ranks(given, mapped)
        if (ranks["a"], ranks["b"]) == (2, 1) and "a" not in mapped and "b" in mapped:
            # One matrix times many vectors: make the vectors the rows of a single product.
            given = given | {"a": given["b"], "b": given["a"]}
            mapped, options = {*mapped, "a"} - {"b"}, (*options[:-1], (False, True))
            ranks = sample_ranks(given, mapped)
        for vector, from_end in ("b", 0), ("a", 1):
            if ranks[vector] == 1:
                names = [n for n in ranks if n == vector or (n not in ("a", "b") and ranks[n])]
                given = given | {name: _with_new_axis(given[name], from_end) for name in names}
        made = super().batch(call, given, mapped, outputs, options)
        assert made is not None
        row, column = (0 if ranks[name] == 1 else slice(None) for name in "ab")
        return [made[0][..., row, column]]


def _with_new_axis(x: Any, from_end: int) -> Any:
    return x[..., None, :] if from_end else x[..., None]
