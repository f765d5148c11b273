"""How rows of the instruction table are written, and how a mnemonic finds its row.

A row's *pattern* is written as the manual writes it: `add{.$rnd}{.ftz}.$T`. Braces mark what is
optional, and `$T` is a slot whose choices the row lists. As in ptxas, modifiers may come in any
order, except that types and layouts keep theirs.

Its *operands* are separated by spaces, after `$T` has been replaced by the choice made:

    f32       read              >f32    written           <>f32   read and written
    u8+       may be a wider register                     f32*4   a vector of four
    !pred     may be negated    >b32|p  may be a pair, with a predicate
    #u32      a literal         u32?    may be left out   &u64    may be a symbol or a special
    ~b64      may be a vector of parts that add up to it
    []        an address        label   a label
"""

import enum
import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Literal, NamedTuple

from kaio.ir._targets import Target, Version
from kaio.ir._types import Type

Modifiers = Mapping[str, str]
Scope = Literal["thread", "warp", "block"]


class Effect(enum.Flag):
    """What an instruction does besides writing its result registers."""

    NONE = 0
    READS = enum.auto()
    WRITES = enum.auto()
    #: It waits for other threads or orders memory, so it stays even if its result is unused.
    SYNCHRONIZES = enum.auto()
    BRANCHES = enum.auto()
    EXITS = enum.auto()


class Needs(NamedTuple):
    """What a feature asks of a target: an SM or, if `only` is given, one of those targets."""

    sm: int = 70
    ptx: Version = (6, 0)
    only: tuple[str, ...] = ()

    def met_by(self, target: Target) -> bool:
        if self.only:
            return any(target.includes(Target(name)) for name in self.only)
        return target.sm >= self.sm

    def __str__(self) -> str:
        return " or ".join(self.only) or f"sm_{self.sm}+"


class OperandSpec(NamedTuple):
    """What one operand position of a form takes."""

    kind: Literal["value", "address", "label"]
    type: Type = Type.b64
    reads: bool = True
    writes: bool = False
    #: The length of a vector operand, or 0 for a scalar.
    count: int = 0  # type: ignore[assignment]
    wider: bool = False
    negatable: bool = False
    pairable: bool = False
    literal: bool = False
    optional: bool = False
    symbolic: bool = False
    splittable: bool = False
    #: The types of the registers that can be the whole operand.
    registers: frozenset[Type] = frozenset()


_OPERAND = re.compile(r"([<>!#&~]*)(\w+)(\+?)(?:\*(\d+))?(\|p)?(\??)")


@cache
def _operand_spec(text: str) -> OperandSpec:
    if text in ("[]", "label"):
        return OperandSpec("address" if text == "[]" else "label")
    match = _OPERAND.fullmatch(text)
    if match is None:
        raise ValueError(f"malformed operand {text!r} in the instruction table")
    marks, name, wider, count, pair, optional = match.groups()
    fitting = (each for each in Type if Type(name).accepts(each, wider=bool(wider)))
    return OperandSpec(
        "value",
        Type(name),
        reads=">" not in marks or "<" in marks,
        writes=">" in marks,
        count=int(count or 0),
        wider=bool(wider),
        negatable="!" in marks,
        pairable=bool(pair),
        literal="#" in marks,
        optional=bool(optional),
        symbolic="&" in marks,
        splittable="~" in marks,
        registers=frozenset(() if count or "#" in marks else fitting),
    )


class Slot(NamedTuple):
    name: str
    choices: tuple[str, ...]
    optional: bool


class Row:
    """A family of instructions that share a pattern, operand roles and requirements.

    `needs` applies to the whole row. `extra` adds requirements to single modifiers, or is a
    function of all of them. `reject` returns why a combination that fits the pattern is illegal.
    `feature` is what messages call the instruction, if not by its whole mnemonic.
    """

    def __init__(
        self,
        pattern: str,
        operands: str | Callable[[Modifiers], str] = "",
        *,
        needs: Needs = Needs(),  # noqa: B008 (immutable)
        extra: Mapping[str, Needs] | Callable[[Modifiers], Needs] | None = None,
        effect: Effect = Effect.NONE,
        scope: Scope = "thread",
        reject: Callable[[Modifiers], str | None] | None = None,
        feature: str = "",
        **choices: str,
    ) -> None:
        self.pattern = pattern
        self.opcode = pattern.replace("{", ".").partition(".")[0]
        self.operands = operands
        self.needs = needs
        self.extra = extra or {}
        self.effect = effect
        self.scope = scope
        self.reject = reject
        self.feature = feature
        self._choices = choices

    def __repr__(self) -> str:
        return f"Row({self.pattern!r})"

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(
            Slot(name, tuple(self._choices[name].split()) if variable else (name,), bool(brace))
            for brace, variable, name in re.findall(r"(\{?)\.(\$?)([\w:]+)", self.pattern)
        )

    def match(self, words: list[str]) -> dict[str, str] | None:
        """Return the choice made in each slot that `words` fill, if they fit the pattern."""
        filled: dict[str, str] = {}
        for word in words:
            for slot in self.slots:
                if word in slot.choices and slot.name not in filled:
                    filled[slot.name] = word
                    break
            else:
                return None
        ordered = [name for name in filled if name.isupper() or name.endswith("layout")]
        if ordered != [slot.name for slot in self.slots if slot.name in ordered]:
            return None
        return filled if all(slot.optional or slot.name in filled for slot in self.slots) else None


class Form:
    """A row with its modifiers resolved. There is one per mnemonic, so identity is equality."""

    def __init__(self, mnemonic: str, row: Row, modifiers: Modifiers) -> None:
        def fill(text: str) -> str:
            return re.sub(r"\$(\w+)", lambda slot: modifiers[slot[1]], text)

        self.mnemonic = mnemonic
        self.opcode = row.opcode
        self.row = row
        #: The choice in each filled slot. A plain modifier such as `ftz` is its own slot.
        self.modifiers = modifiers
        operands = row.operands if isinstance(row.operands, str) else row.operands(modifiers)
        self.operands = tuple(map(_operand_spec, fill(operands).split()))
        self.effect = row.effect
        if modifiers.get("order") in ("volatile", "relaxed", "acquire", "release"):
            self.effect |= Effect.SYNCHRONIZES
        self.scope = row.scope
        self.reads_carry = row.opcode in ("addc", "subc", "madc")
        self.writes_carry = "cc" in modifiers
        #: Whether the instruction can go when nothing reads its results.
        self.removable = self.effect in (Effect.NONE, Effect.READS)
        #: The memory it addresses, without a sub-qualifier; None is generic addressing.
        self.space = modifiers["space"].partition("::")[0] if "space" in modifiers else None
        feature = fill(row.feature) or mnemonic
        needs = [(feature, row.needs)]
        if callable(row.extra):
            needs.append((feature, row.extra(modifiers)))
        else:
            chosen = [word for word in modifiers.values() if word in row.extra]
            needs += [(f"{row.opcode}.{word}", row.extra[word]) for word in chosen]
        #: Each feature used, as messages name it, with what it needs.
        self.needs = tuple(needs)
        self.first_ptx = max(need.ptx for _, need in needs)

    def __repr__(self) -> str:
        return repr(self.mnemonic)

    def __reduce__(self) -> tuple[Callable[[str], "Form"], tuple[str]]:
        from kaio.ir.isa import form

        return form, (self.mnemonic,)
