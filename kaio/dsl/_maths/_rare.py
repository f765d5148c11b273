"""An out-of-line branch for rare arguments, which keeps the common path short."""

from collections.abc import Callable, Sequence

from kaio.dsl._core._builder import StatementList, builder
from kaio.dsl._core._value import Value, fresh
from kaio.dsl._flow._branches import copy_in_parallel


def rarely(
    condition: Value, rare: Callable[[], Sequence[Value]], usual: Sequence[Value]
) -> Sequence[Value]:
    """`rare() if condition else usual`, with the code of `rare` after the end of the kernel."""
    if condition.is_constant:
        return rare() if condition.const else usual
    code = builder()
    results = [fresh(value.dtype) for value in usual]
    detour, back = code.label("rare"), code.label("usual")
    copy_in_parallel(code, list(zip(results, usual, strict=True)))
    code.emit("bra", detour, guard=condition.register)
    code.place(back)
    aside: StatementList = []
    code.cold.append(aside)
    with code.writing_to(aside):
        code.place(detour)
        copy_in_parallel(code, list(zip(results, rare(), strict=True)))
        code.emit("bra", back)
    return results
