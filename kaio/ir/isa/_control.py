"""Control flow and the stack. `call` and `brx.idx` are statements of their own, not rows."""

from functools import partial

from kaio.ir.isa._table import Effect, Needs, Row

_stack = partial(Row, needs=Needs(52, (7, 3)), effect=Effect.SYNCHRONIZES, T="u32 u64")
_ALIGNMENTS = ",".join(str(1 << power) for power in range(24))

ROWS = (
    Row("bra{.uni}", "label", effect=Effect.BRANCHES),
    Row("ret{.uni}", effect=Effect.EXITS),
    Row("exit", effect=Effect.EXITS),
    Row("trap", effect=Effect.EXITS),
    _stack("alloca.$T", f">$T $T align=#u32{{{_ALIGNMENTS}}}?"),
    _stack("stacksave.$T", ">$T"),
    _stack("stackrestore.$T", "$T"),
)
