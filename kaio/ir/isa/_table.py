"""How rows of the instruction table are written, and how a mnemonic finds its row.

A row's *pattern* is written as the manual writes it: `add{.$rnd}{.ftz}.$T`. Braces mark what is
optional, and `$T` is a slot whose choices the row lists. An opcode of several words ends at a
space: `cp.async .$cache...`. As in ptxas, modifiers may come in any order, except that types (in
capitals), layouts and state spaces each keep theirs, and that those before a `|` come first:
`mul.$half|.$T`. `_specs` explains a row's *operands*.
"""

import enum
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from kaio.ir._operands import Addr, Imm, Not, Operand, Reg, Sink, Special, Vec, specials
from kaio.ir.isa._needs import Needs
from kaio.ir.isa._special import SPECIAL_REGISTERS
from kaio.ir.isa._specs import OperandSpec, Signature, signatures

__all__ = ["Effect", "Form", "Modifiers", "Needs", "Row"]

Modifiers = Mapping[str, str]
#: The threads that take part in one execution of an instruction.
Participants = Literal["thread", "warp", "block"]


class Effect(enum.Flag):
    """What an instruction does besides writing its result registers. Flags can be combined.

    Attributes:
        NONE: Nothing.
        READS: It reads memory.
        WRITES: It writes memory.
        SYNCHRONIZES: It waits for other threads or orders memory, so it stays even if its result is
            unused.
        BRANCHES: It jumps to a label.
        EXITS: It ends the thread or the function.
    """

    NONE = 0
    READS = enum.auto()
    WRITES = enum.auto()
    SYNCHRONIZES = enum.auto()
    BRANCHES = enum.auto()
    EXITS = enum.auto()


class Slot(NamedTuple):
    """A place for one modifier in a row's pattern."""

    name: str
    choices: tuple[str, ...]
    optional: bool


#: Modifiers may come in any order, except that those whose slot names pass the same one of these
#: tests must keep the pattern's order among themselves.
_SEQUENCES: tuple[Callable[[str], bool], ...] = (
    str.isupper,
    lambda name: name.endswith("layout"),
    lambda name: name in ("dst", "src"),
    lambda name: name in ("combine", "popc"),
)


class Row:
    """A family of instructions that share a pattern, operands and requirements.

    Args:
        pattern: The mnemonics that it covers, such as `add{.$rnd}{.ftz}.$T`. Braces mark what is
            optional, and `$` a slot.
        operands: Its operands in the table's notation, or a function from the modifiers to that.
        needs: The target and PTX version that the whole row requires.
        extra: Further needs, as a function of the modifiers or as a mapping. A key is modifiers, as
            in "and|or b64", which is b64 with either of the others; "generic", for generic
            addressing; the role of an optional operand; or "_", for a sink.
        effect: What it does besides writing registers.
        scope: Who takes part in it: "thread", "warp" or "block".
        reject: Returns why modifiers that fit the pattern are illegal together, or None.
        reject_operands: Returns why operands that each fit are illegal together, or None.
        variables: The state spaces of the variables that a generic address may name.
        moves: Marks `ld`, `st` and `mov`, which alone take `a[1]` and a single value in braces.
        feature: What messages call the instruction, if not by its whole mnemonic.
        **choices: For each slot of the pattern, its modifiers, separated by spaces.
    """

    def __init__(
        self,
        pattern: str,
        operands: str | Callable[[Modifiers], str] = "",
        *,
        needs: Needs = Needs(),  # noqa: B008 (immutable)
        extra: Mapping[str, Needs] | Callable[[Modifiers], Needs] | None = None,
        effect: Effect = Effect.NONE,
        scope: Participants = "thread",
        reject: Callable[[Modifiers], str | None] | None = None,
        reject_operands: Callable[[Modifiers, Sequence[Operand]], str | None] | None = None,
        variables: str = "global shared local",
        moves: bool = False,
        feature: str = "",
        **choices: str,
    ) -> None:
        head, bar, _ = pattern.partition("|")
        pattern = pattern.replace("|", "")
        opcode, space, _ = pattern.partition(" ")
        self.pattern = pattern.replace(" ", "")
        self.opcode = opcode if space else pattern.replace("{", ".").partition(".")[0]
        self.operands = operands
        self.needs = needs
        self.extra = extra or {}
        self.effect = effect
        self.scope = scope
        self._reject = reject
        self.reject_operands = reject_operands
        self.variables = variables.split()
        self.moves = moves
        self._leaders = head.count(".") - self.opcode.count(".") if bar else 0
        self.feature = feature
        self._choices = choices

    def __repr__(self) -> str:
        return f"Row({self.pattern!r})"

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        """The places for modifiers in the pattern, in order."""
        modifiers = self.pattern.removeprefix(self.opcode)
        return tuple(
            Slot(name, tuple(self._choices[name].split()) if variable else (name,), bool(brace))
            for brace, variable, name in re.findall(r"(\{?)\.(\$?)([\w:]+)", modifiers)
        )

    def match(self, words: list[str]) -> dict[str, str] | None:
        """Fit modifiers to the pattern.

        Args:
            words: The parts of a mnemonic after the opcode, without their dots.

        Returns:
            The word in each slot that they fill, or None if they don't fit.
        """
        filled: dict[str, str] = {}
        for word in words:
            for slot in self.slots:
                if word in slot.choices and slot.name not in filled:
                    filled[slot.name] = word
                    break
            else:
                return None
        for in_sequence in _SEQUENCES:
            ordered = list(filter(in_sequence, filled))
            if ordered != [slot.name for slot in self.slots if slot.name in ordered]:
                return None
        return filled if all(slot.optional or slot.name in filled for slot in self.slots) else None

    def reject(self, modifiers: Modifiers) -> str | None:
        """Check modifiers that fit the pattern against the row's other rules.

        Args:
            modifiers: What `match` returned.

        Returns:
            Why they are illegal, or None if they are legal.
        """
        leaders = [slot.name for slot in self.slots[: self._leaders] if slot.name in modifiers]
        if leaders != list(modifiers)[: len(leaders)]:
            return f".{'.'.join(modifiers[name] for name in leaders)} must come first"
        return self._reject(modifiers) if self._reject else None


class Form:
    """One mnemonic: a row with a choice made in each slot.

    Get one from `form`, which makes one for each mnemonic, so that forms compare by identity.

    Attributes:
        mnemonic: The opcode with its modifiers.
        opcode: The opcode alone, which may have dots, as "cp.async" does.
        row: The row that it belongs to.
        modifiers: The choice in each filled slot. A plain modifier such as `ftz` is its own slot.
        signatures: Each list of operands that it can have.
        operands: The first of those, which has all the optional operands.
        effect: What it does besides writing registers.
        scope: Who takes part in it: "thread", "warp" or "block".
        reads_carry: Whether it reads the carry flag.
        writes_carry: Whether it writes the carry flag.
        removable: Whether it can be deleted when nothing reads its results.
        space: The state space that it addresses, without a sub-qualifier. None is generic
            addressing, or none at all.
        needs: Each feature that it uses, as messages name it, with what that requires.
        first_ptx: The lowest PTX version that has all those features.
    """

    def __init__(self, mnemonic: str, row: Row, modifiers: Modifiers) -> None:
        def fill(text: str) -> str:
            return re.sub(r"\$(\w+)", lambda slot: modifiers[slot[1]], text)

        self.mnemonic = mnemonic
        self.opcode = row.opcode
        self.row = row
        self.modifiers = modifiers
        operands = row.operands if isinstance(row.operands, str) else row.operands(modifiers)
        self.signatures = signatures(fill(operands), modifiers.get("space", ""))
        self.operands = self.signatures[0]
        self.effect = row.effect
        if modifiers.get("order") in ("volatile", "relaxed", "acquire", "release"):
            self.effect |= Effect.SYNCHRONIZES
        self.scope = row.scope
        self.reads_carry = row.opcode in ("addc", "subc", "madc")
        self.writes_carry = "cc" in modifiers
        self.removable = self.effect in (Effect.NONE, Effect.READS)
        self.space = modifiers["space"].partition("::")[0] if "space" in modifiers else None
        feature = fill(row.feature) or mnemonic
        needs = [(feature, row.needs)]
        if "f64" in modifiers.values():
            needs.append((feature, Needs(13)))
        self._operand_needs: Mapping[str, Needs] = {}
        if callable(row.extra):
            needs.append((feature, row.extra(modifiers)))
        else:
            words = set(modifiers.values())
            for key, need in row.extra.items():
                chosen = [words.intersection(each.split("|")) for each in key.split()]
                if all(chosen):
                    needs.append((".".join((row.opcode, *map(min, chosen))), need))
            if "generic" in row.extra and self.space is None:
                needs.append((f"{row.opcode} with a generic address", row.extra["generic"]))
            roles = {"_", *(spec.role for specs in self.signatures for spec in specs)}
            self._operand_needs = {key: row.extra[key] for key in roles & row.extra.keys()}
        self.needs = tuple(needs)
        #: Whether its one signature is all that there is to check of its operands.
        self._is_simple = len(self.signatures) == 1 and not (
            row.reject_operands or self._operand_needs
        )
        self.first_ptx = max(need.ptx for _, need in needs)

    def specs(self, operands: Sequence[Operand]) -> Signature:
        """Choose among the form's signatures.

        Args:
            operands: An instruction's operands.

        Returns:
            The signature that they have, or come nearest to having.
        """
        if len(self.signatures) == 1:
            return self.operands
        return min(self.signatures, key=lambda specs: _distance(specs, operands))

    def position(self, role: str, operands: Sequence[Operand]) -> int | None:
        """Find an operand by its role.

        Args:
            role: The name that the row gives it, such as "mbar".
            operands: An instruction's operands.

        Returns:
            Its index among them, or None if the instruction has no such operand.
        """
        return next((at for at, spec in enumerate(self.specs(operands)) if spec.role == role), None)

    def operand_needs(self, operands: Sequence[Operand]) -> list[tuple[str, Needs]]:
        """List the features that only the operands show, such as a newer special register.

        Args:
            operands: An instruction's operands.

        Returns:
            Each feature as messages name it, with what it requires.
        """
        found = []
        for operand in operands:
            if type(operand) is Special or type(operand) is Vec:
                names = (name for name in specials(operand) if name in SPECIAL_REGISTERS)
                found += [(name, SPECIAL_REGISTERS[name][1]) for name in names]
            elif type(operand) is Addr and operand.unified:
                found.append(("a .unified address", Needs(90, (8, 0))))
        if self._operand_needs:
            for spec, operand in zip(self.specs(operands), operands, strict=False):
                role = "_" if type(operand) is Sink else spec.role
                if needs := self._operand_needs.get(role):
                    found.append((f"{self.opcode} with the operand {role}", needs))
        return found

    def __repr__(self) -> str:
        return repr(self.mnemonic)


def _distance(specs: Signature, operands: Sequence[Operand]) -> tuple[int, int]:
    """Measure how badly operands fit a signature: by their number, and then by their kinds."""
    return abs(len(specs) - len(operands)), sum(map(_is_unlike, specs, operands))


def _is_unlike(spec: OperandSpec, operand: Operand) -> bool:
    if type(operand) is Imm:
        return bool(spec.count)
    if type(operand) is Reg and not spec.count:
        return operand.type not in spec.registers
    if type(operand) is Not:
        return not spec.negatable
    return spec.kind == "value" and bool(spec.count) != (type(operand) is Vec)
