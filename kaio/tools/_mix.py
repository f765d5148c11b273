"""Classifies instructions into the kinds of `Stats.mix`, such as "float" and "global loads"."""

import functools
from collections.abc import Iterable, Iterator, Mapping

from kaio import ir
from kaio.ir import isa
from kaio.ir._nodes import Routine

KINDS = (
    "float",
    "integer",
    "tensor",
    "comparisons",
    "conversions",
    "moves",
    "global loads",
    "global stores",
    "shared loads",
    "shared stores",
    "local loads",
    "local stores",
    "generic loads",
    "generic stores",
    "constant loads",
    "parameters",
    "atomics",
    "async copies",
    "barriers",
    "fences",
    "warp",
    "control",
    "other",
)

#: The kind for each opcode prefix. The longest match wins, and `kind_of` handles the rest.
_OPCODES = {
    opcode: kind
    for kind, opcodes in {
        "tensor": "mma wgmma",
        "comparisons": "setp set testp",
        "conversions": "cvt cvta",
        "moves": "mov selp slct",
        "shared loads": "ldmatrix",
        "shared stores": "stmatrix st.async",
        "global loads": "multimem.ld_reduce",
        "global stores": "multimem.st",
        "atomics": "atom red multimem.red",
        "async copies": "cp multimem.cp",
        "barriers": "bar barrier mbarrier cp.async.mbarrier",
        "fences": "membar fence wgmma.fence wgmma.commit_group wgmma.wait_group "
        "cp.async.commit_group cp.async.wait_group cp.async.wait_all "
        "cp.async.bulk.commit_group cp.async.bulk.wait_group tensormap.cp_fenceproxy",
        "warp": "shfl vote match redux elect activemask movmatrix",
        "control": "bra ret exit trap",
        "other": "isspacep mapa getctarank createpolicy alloca stacksave",
    }.items()
    for opcode in opcodes.split()
}
_ACCESSES = {"ld": "loads", "ldu": "loads", "st": "stores"}
_SPACES = {"const": "constant loads", "param": "parameters"}
_FLOATS = ("f16", "bf16", "f32", "f64")


class FrozenCounts(Mapping[str, int]):
    """A read-only dict that, unlike a mapping proxy, can be hashed and pickled."""

    def __init__(self, items: Iterable[tuple[str, int]]) -> None:
        self._counts = dict(items)

    def __getitem__(self, key: str) -> int:
        return self._counts[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)

    def __hash__(self) -> int:
        return hash(frozenset(self._counts.items()))

    def __repr__(self) -> str:
        return repr(self._counts)


@functools.cache
def kind_of(form: isa.Form) -> str:
    words = form.opcode.split(".")
    for length in range(len(words), 0, -1):
        if kind := _OPCODES.get(".".join(words[:length])):
            return kind
    if form.opcode in _ACCESSES:
        space = form.space or "generic"
        return _SPACES.get(space) or f"{space} {_ACCESSES[form.opcode]}"
    if form.effect != isa.Effect.NONE:
        return "other"
    return "float" if any(w.startswith(_FLOATS) for w in form.modifiers.values()) else "integer"


def instructions(routines: Iterable[Routine]) -> Iterator[tuple[str, str, str]]:
    """Yield the mnemonic, the opcode and the kind of each instruction."""
    for routine in routines:
        for statement in routine.body:
            if isinstance(statement, ir.Instr):
                yield statement.form.mnemonic, statement.form.opcode, kind_of(statement.form)
            elif isinstance(statement, ir.Call | ir.Switch):
                opcode = "call" if isinstance(statement, ir.Call) else "brx.idx"
                yield opcode + ".uni" * statement.uniform, opcode, "control"
