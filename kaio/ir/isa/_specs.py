"""How a row's operands are written in the instruction table.

They are separated by spaces, after each `$slot` has been replaced by the choice made:

    f32       read              >f32    written           <>f32   read and written
    u8+       may be a wider register                     f32*4   a vector of four
    ^u32      not a literal     >b32|p  may be a pair     >b32|P  must be a pair
    #u32      a literal         u32?    may be left out   &u64    may be a symbol
    >_b64     may be `_`        _       must be `_`       %u32    may be a special register
    ~b64      may be a vector of parts that add up to it
    u32{4,8}  u32{0..15}  u32{24..256/8}    the values that a literal may have
    []        an address in the row's `space`, or a generic one if it has none
    [global]  an address in that space                    [global,3]  with three coordinates
    -u32      may have a minus sign                       u32@part  may have a selector of that kind
    label     a label           size=u32    an operand with a role, to find it by

A predicate that is read may be negated. In a vector, `^` asks for one register at least.
` / ` separates whole lists of operands, of which an instruction may have any one.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

from kaio.ir._types import Type


class OperandSpec(NamedTuple):
    """What one operand position of a form takes.

    Attributes:
        kind: "value", "address", "label" or "sink".
        type: The type of a value, or of each item of a vector.
        reads: Whether its registers are read. Those of an address always are.
        writes: Whether its registers are written.
        count: The length of a vector, the number of an address's coordinates, or 0.
        wider: Whether a register may be wider than `type`.
        negatable: Whether it may be `!p`.
        pairable: Whether it may be `d|p`.
        literal: Whether it must be an integer literal.
        optional: Whether it may be left out.
        symbolic: Whether it may be a `Symbol`.
        splittable: Whether it may be a vector of parts whose widths add up to `type`'s.
        registers: The types of the registers that can be the whole operand.
        role: Its name, for `Form.position`. An address that the row doesn't name is "address".
        space: An address's state space, without a sub-qualifier. None is generic addressing.
        cluster: Whether an address is in `.shared::cluster`, and so perhaps in another block.
        paired: Whether it must be `d|p`.
        droppable: Whether it may be `_`.
        special: Whether it may be a special register.
        signable: Whether it may have a minus sign.
        computed: Whether it can't be a literal.
        selectors: A regular expression for the selectors that it may have, as in `a.b0`.
        values: The values that a literal may have, if not all.
    """

    kind: Literal["value", "address", "label", "sink"]
    type: Type = Type.b64
    reads: bool = True
    writes: bool = False
    count: int = 0  # type: ignore[assignment]
    wider: bool = False
    negatable: bool = False
    pairable: bool = False
    literal: bool = False
    optional: bool = False
    symbolic: bool = False
    splittable: bool = False
    registers: frozenset[Type] = frozenset()
    role: str = ""
    space: str | None = None
    cluster: bool = False
    paired: bool = False
    droppable: bool = False
    special: bool = False
    signable: bool = False
    computed: bool = False
    selectors: str = ""
    values: Sequence[int] | None = None


Signature = tuple[OperandSpec, ...]

_SELECTORS = {
    "part": "b[0-3]|h[01]",
    "halves": "h[0-3]{2}",
    "bytes": "b[0-7]{4}",
    "halves_mask": "h(?=.)1?0?",
    "bytes_mask": "b(?=.)3?2?1?0?",
}
_ADDRESS = r"\[([\w:]*)(?:,(\d))?\]"
_VALUE = r"([-<>^#&~_%]*)([a-z]\w+)(\+?)(?:@(\w+))?(?:\*(\d+))?(?:\{(.+)\})?(?:\|([pP]))?(\??)"


@cache
def signatures(text: str, space: str) -> tuple[Signature, ...]:
    """Return each list of operands that `text` allows. The first has all the optional ones."""
    found = []
    for alternative in text.replace("[]", f"[{space}]").split(" / "):
        specs = tuple(map(_spec, alternative.split()))
        found += [specs, tuple(spec for spec in specs if not spec.optional)]
    return tuple(dict.fromkeys(found))


@cache
def _spec(written: str) -> OperandSpec:
    role, _, text = written.rpartition("=")
    if text == "label":
        return OperandSpec("label", role=role)
    if text == "_":
        return OperandSpec("sink", reads=False, writes=True, role=role)
    if text.startswith("[") and (match := re.fullmatch(_ADDRESS, text)):
        return OperandSpec(
            "address",
            count=int(match[2] or 0),
            role=role or "address",
            space=match[1].partition("::")[0] or None,
            cluster=match[1] == "shared::cluster",
        )
    match = re.fullmatch(_VALUE, text)
    if match is None:
        raise ValueError(f"malformed operand {written!r} in the instruction table")
    marks, name, wider, selectors, count, values, pair, optional = match.groups()
    fitting = (each for each in Type if Type(name).accepts(each, wider=bool(wider)))
    return OperandSpec(
        "value",
        Type(name),
        reads=">" not in marks or "<" in marks,
        writes=">" in marks,
        count=int(count or 0),
        wider=bool(wider),
        negatable=name == "pred" and ">" not in marks,
        computed="^" in marks or (name == "b128" and not count),
        pairable=bool(pair),
        literal="#" in marks,
        optional=bool(optional),
        symbolic="&" in marks,
        splittable="~" in marks,
        registers=frozenset(() if count or "#" in marks or pair == "P" else fitting),
        role=role,
        paired=pair == "P",
        droppable="_" in marks,
        special="%" in marks,
        signable="-" in marks,
        selectors=_SELECTORS[selectors] if selectors else "",
        values=_values(values) if values else None,
    )


def _values(text: str) -> Sequence[int]:
    if ".." not in text:
        return tuple(map(int, text.split(",")))
    first, last, *step = map(int, text.replace("..", "/").split("/"))
    return range(first, last + 1, *step)
