"""The exceptions that reject a kernel, and the markers for unusable variables."""

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from kaio import ir


class Refusal(BaseException):
    """Becomes a CompileError. It is no Exception, so a kernel's own `except` can't hide it."""

    #: Another trace may succeed with the sizes of these axes as constants,
    axes: frozenset[tuple[str, int]] = frozenset()
    #: or with run-time values in the NumPy arrays that these calls make.
    array_makers: frozenset[Hashable] = frozenset()
    #: The line to blame, if that is not the one being traced.
    loc: ir.Loc | None = None

    def explain(self, note: str) -> None:
        """Add a note about the context, unless code nearer to the cause has added one."""
        if not hasattr(self, "__notes__"):
            self.add_note(note)


class NeedsConstant(Refusal):
    """A run-time value stands where Python needs a number now. Unrolling a loop may cure that."""


class DoesNotFit(Refusal):
    """The kernel fails with these constants, so the autotuner skips them and tries others."""


class Retrace(BaseException):
    """Starts the trace again. `fragments` makes what will survey or emit the kernel's fragments."""

    def __init__(self, fragments: Callable[[], Any]) -> None:
        self.fragments = fragments


class Unset:
    """The content of a variable that has no value."""


UNSET = Unset()


class Poison:
    """What a variable holds after a merge of paths whose values conflict. Using it is an error."""

    __slots__ = ("_array_makers", "_reason")

    def __init__(self, reason: str, array_makers: frozenset[Hashable] = frozenset()) -> None:
        object.__setattr__(self, "_reason", reason)
        object.__setattr__(self, "_array_makers", array_makers)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refusal = Refusal(self._reason)
        refusal.array_makers = self._array_makers
        raise refusal

    def __getattr__(self, name: str) -> NoReturn:
        self._refuse()


_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_PROTOCOLS = (
    "bool index int float round floor ceil trunc neg pos abs invert eq ne lt le gt ge hash len "
    "iter next contains getitem setitem delitem setattr call str repr format enter"
)
for _name in (
    *_PROTOCOLS.split(),
    *(side + op for op in _ARITHMETIC.split() for side in ("", "r")),
):
    setattr(Poison, f"__{_name}__", Poison._refuse)


def usable(value: Any) -> Any:
    """Return `value`, unless it is poison."""
    if type(value) is Poison:
        value._refuse()
    return value
