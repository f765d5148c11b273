"""Name lookup. Nested scopes are flattened into one, by renaming what would otherwise clash.

A name's *flat name* is the one that it has in the IR.
"""

from functools import cached_property

import attrs

from kaio import ir
from kaio.ir._names import is_identifier
from kaio.parse._constants import parse_number
from kaio.parse._header import Header
from kaio.parse._limits import MAX_NESTING, MAX_RANGED_NAMES, MAX_REGISTERS
from kaio.parse._tokens import Tokens, is_name

_ELEMENTS = {letter: position % 4 for position, letter in enumerate("xyzwrgba")}
#: A register's type, and its number of elements or 0.
RegisterKind = tuple[ir.Type, int]


class ModuleScope:
    """What has been declared outside all bodies so far."""

    def __init__(self, tokens: Tokens, header: Header) -> None:
        self.tokens = tokens
        self.header = header
        self.variables: dict[str, ir.Variable] = {}
        self.routines: dict[str, ir.Kernel | ir.Function] = {}
        self.variable_bytes = 0
        #: The size of each array's elements.
        self.item_bytes: dict[str, int] = {}
        #: The position of the first use of each undeclared name. The validator reports those.
        self.unknown: dict[str, int] = {}
        self._call_tables: dict[str, tuple[str, ...]] = {}
        self._ranged = 0
        self._renamed = 0

    def __contains__(self, name: str) -> bool:
        return name in self.variables or name in self.routines

    @cached_property
    def _words(self) -> set[str]:
        return set(self.tokens.all)

    def fresh(self, name: str) -> str:
        """Return a name like this one that occurs nowhere in the text."""
        while True:
            self._renamed += 1
            if (candidate := f"{name}${self._renamed}$") not in self._words:
                return candidate

    def call_table(self, name: str) -> tuple[str, ...]:
        """Return the functions that an array is initialised with, or () if it has anything else."""
        if name not in self._call_tables and self.item_bytes.get(name):
            variable = self.variables[name]
            whole = [each for each in variable.relocations if not each.byte]
            items = len(variable.initial or b"") * 8 // variable.type.bits
            names = tuple(each.symbol.name for each in whole)
            self._call_tables[name] = names if len(variable.relocations) == items else ()
        return self._call_tables.get(name, ())

    def names(self) -> list[str]:
        """Read a name, or a range of them such as `a<3>`."""
        tokens = self.tokens
        name = tokens.name()
        if not tokens.accept("<"):
            return [name]
        count = parse_number(tokens)
        self._ranged += count * (1 + len(name) // 64)
        if self._ranged > MAX_RANGED_NAMES:
            tokens.fail(f"ranges name more than {MAX_RANGED_NAMES} variables and labels")
        tokens.expect(">")
        return [f"{name}{number}" for number in range(count)]


@attrs.define
class _BlockScope:
    """The names that one `{ ... }` declares."""

    #: By the names in the text. A register gets its flat name when it is first used.
    declared: dict[str, RegisterKind | ir.Symbol] = attrs.Factory(dict)
    used: dict[str, ir.Reg | ir.Vec] = attrs.Factory(dict)
    ranges: dict[str, tuple[RegisterKind, int]] = attrs.Factory(dict)
    #: For each prefix such as %r, the lowest number in `declared`, to find clashes with a range.
    lowest: dict[str, int] = attrs.Factory(dict)

    def in_range(self, prefix: str, number: int) -> RegisterKind | None:
        kind, count = self.ranges.get(prefix, (None, 0))
        return kind if 0 <= number < count else None


def _numbered(name: str) -> tuple[str, int]:
    """Split a name such as %r12 into its prefix and its number, which is -1 if it has none."""
    prefix = name.rstrip("0123456789")
    return prefix, int(name[len(prefix) :]) if 0 < len(name) - len(prefix) < 20 else -1


class BodyScopes:
    """The scopes that are open in a kernel or function. The first has its parameters."""

    def __init__(self, module: ModuleScope) -> None:
        self.module = module
        self._tokens = module.tokens
        self._open = [_BlockScope()]
        self._taken: set[str] = set()
        self._unknown: set[str] = set()
        self._registers = 0
        self._item_bytes: dict[str, int] = {}

    def enter(self) -> None:
        if len(self._open) >= MAX_NESTING:
            self._tokens.fail(f"blocks nest more than {MAX_NESTING} deep")
        self._open.append(_BlockScope())

    def leave(self) -> None:
        self._open.pop()

    def _flat(self, name: str, nested: bool) -> str:
        if name in self._taken or (nested and name in self.module):
            name = self.module.fresh(name)
        self._taken.add(name)
        return name

    def _declare(self, name: str, meaning: RegisterKind | ir.Symbol, position: int) -> None:
        scope, (prefix, number) = self._open[-1], _numbered(name)
        if name in scope.declared or scope.in_range(prefix, number):
            self._tokens.fail(f"{name} is declared twice", position)
        if not is_identifier(name):
            self._tokens.fail(f"the name {name} is reserved", position)
        scope.declared[name] = meaning
        if number >= 0:
            scope.lowest[prefix] = min(number, scope.lowest.get(prefix, number))

    def declare_symbol(
        self, name: str, position: int, flat: str | None = None, item_bytes: int = 0
    ) -> str:
        """Declare a label, parameter or variable, and return its flat name."""
        flat = flat or self._flat(name, len(self._open) > 1)
        self._declare(name, ir.Symbol(flat), position)
        self._item_bytes[flat] = item_bytes
        return flat

    def declare_param(self, param: ir.Param, position: int) -> str:
        item_bytes = 0 if param.count is None else param.type.bits // 8
        return self.declare_symbol(param.name, position, item_bytes=item_bytes)

    def item_bytes(self, symbol: ir.Symbol) -> int:
        """Return the size of an array's elements, or 0 if it is no array."""
        return self._item_bytes.get(symbol.name, self.module.item_bytes.get(symbol.name, 0))

    def declare_register(self, name: str, kind: RegisterKind, position: int) -> None:
        self._count_registers(1, position)
        self._declare(name, kind, position)

    def declare_range(self, prefix: str, kind: RegisterKind, count: int, position: int) -> None:
        self._count_registers(count, position)
        scope = self._open[-1]
        if prefix in scope.ranges or scope.lowest.get(prefix, count) < count:
            self._tokens.fail(f"a register of {prefix}<{count}> is declared twice", position)
        scope.ranges[prefix] = kind, count

    def _count_registers(self, count: int, position: int) -> None:
        self._registers += count
        if self._registers > MAX_REGISTERS:
            self._tokens.fail(f"a body can declare at most {MAX_REGISTERS} registers", position)

    def _find(self, name: str) -> ir.Reg | ir.Vec | ir.Symbol | None:
        numbered = None
        for scope in reversed(self._open):
            if found := scope.used.get(name):
                return found
            meaning, spelling = scope.declared.get(name), name
            if meaning is None and scope.ranges:
                numbered = numbered or _numbered(name)
                meaning, spelling = scope.in_range(*numbered), f"{numbered[0]}{numbered[1]}"
            if isinstance(meaning, ir.Symbol):
                return meaning
            if meaning:
                found = scope.used.get(spelling) or self._new_register(spelling, meaning, scope)
                scope.used[name] = scope.used[spelling] = found
                return found
        return None

    def _new_register(self, name: str, kind: RegisterKind, scope: _BlockScope) -> ir.Reg | ir.Vec:
        type_, count = kind
        if not count:
            return ir.Reg(self._flat(name, scope is not self._open[0]), type_)
        return ir.Vec([ir.Reg(self.module.fresh(f"{name}_{x}"), type_) for x in "xyzw"[:count]])

    def register(self, name: str) -> ir.Reg | None:
        """Return the register of this name, which may be an element such as `%v.x`."""
        found = self._find(name)
        if found is None and name[-2:-1] == "." and name[-1] in _ELEMENTS:
            vector, element = self.vector(name[:-2]), _ELEMENTS[name[-1]]
            item = vector.items[element] if vector and element < len(vector.items) else None
            return item if type(item) is ir.Reg else None
        return found if type(found) is ir.Reg else None

    def vector(self, name: str) -> ir.Vec | None:
        """Return the elements of the vector register of this name."""
        found = self._find(name)
        return found if type(found) is ir.Vec else None

    def symbol(self, name: str) -> ir.Symbol | None:
        """Return the label, parameter, variable or function of this name."""
        found = self._find(name)
        if found is not None:
            return found if type(found) is ir.Symbol else None
        if name not in self.module:
            if name.startswith("%") or not is_name(name):
                return None
            if name in self._taken and name not in self._unknown:
                self._tokens.fail(f"{name} is not in scope here", self._tokens.position - 1)
            self._unknown.add(name)
            self.module.unknown.setdefault(name, self._tokens.position - 1)
        self._taken.add(name)
        return ir.Symbol(name)

    def is_unknown(self, symbol: ir.Symbol) -> bool:
        return symbol.name in self._unknown
