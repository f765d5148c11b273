"""Prints a module. The text is ASCII and depends on nothing but the module."""

import re
from collections.abc import Iterator

from kaio import ir
from kaio.emit._declarations import (
    INDENT,
    declare_registers,
    head_text,
    param_text,
    pragma_text,
    signature_text,
    tuning_lines,
    variable_text,
)
from kaio.emit._operands import operand_text, operands_text
from kaio.ir._nodes import Routine
from kaio.ir._queries import lowest_version, outer_symbols, routines, symbols_used
from kaio.ir._targets import dotted

_UNSAFE_IN_PATH = re.compile(r'[^ -~]|["%\\]')


def emit_ptx(module: ir.PtxModule, *, annotate: bool = False, line_info: bool = False) -> str:
    """Print a module as PTX. This does not validate it.

    Args:
        module: The module.
        annotate: Whether to put each source line above its instructions, as a comment.
        line_info: Whether to add the `.file` and `.loc` directives that profilers and the simulator
            read. A module that was parsed from text with the option `debug` always gets them.

    Returns:
        ASCII text that depends only on the module and these options. Its `.version` is the lowest
        that the target and the instructions allow. A module that was parsed for a target before
        sm_70, or with `debug`, keeps the version that it declared.
    """
    files: dict[str, int] | None = {} if line_info else None
    if module.debug:
        files = {path: number for number, path in module.debug.files}
    sections = [
        _header(module),
        "\n".join(map(pragma_text, module.pragmas)),
        "\n".join(_forward_declarations(module)),
        "\n".join(map(variable_text, module.variables)),
    ]
    for routine in routines(module):
        if isinstance(routine, ir.Kernel) or routine.is_defined:
            sections.append("\n".join(_Printer(routine, annotate, files).lines()))
    aliases = (f".alias {f.name}, {f.alias_of};" for f in module.functions if f.alias_of)
    sections.append("\n".join(aliases))
    if files:
        sections.append("\n".join(f'.file {n} "{_quote(path)}"' for path, n in files.items()))
    for name, lines in module.debug.sections if module.debug else ():
        sections.append("\n".join((f".section {name}", "{", *lines, "}")))
    return "\n\n".join(filter(None, sections)) + "\n"


def _header(module: ir.PtxModule) -> str:
    if module.old_sm and module.declared_version:  # old code may use what later versions dropped
        version, target = module.declared_version, f"sm_{module.old_sm}"
    else:
        version, target = lowest_version(module), module.target
    if module.debug:
        version, target = max(version, module.declared_version or (7, 5)), f"{target}, debug"
    address_size = "\n.address_size 64" if version >= (2, 3) else ""
    return f".version {dotted(version)}\n.target {target}{address_size}"


def _forward_declarations(module: ir.PtxModule) -> Iterator[str]:
    yield from (head_text(function) + ";" for function in module.functions)
    named = {each.symbol.name for variable in module.variables for each in variable.relocations}
    if len(module.kernels) + len(module.functions) > 1:
        named.update(*map(outer_symbols, routines(module)))
    yield from (head_text(kernel) + ";" for kernel in module.kernels if kernel.name in named)


def _quote(path: str) -> str:
    """Percent-encode what ptxas can't take in a string. The parser undoes this."""
    return _UNSAFE_IN_PATH.sub(
        lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode(errors="replace")), path
    )


def _comment(text: str) -> str:
    escaped = re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text)
    # A C preprocessor would join the next line to a comment that ends in a backslash.
    return "// " + escaped.rstrip("\\ ")


class _Printer:
    """Prints one kernel or function."""

    def __init__(self, routine: Routine, annotate: bool, files: dict[str, int] | None) -> None:
        self._routine = routine
        self._annotate = annotate
        self._files = files
        self._registers: dict[str, ir.Type] = {}
        self._labels = [statement.name for statement in routine.body if type(statement) is ir.Label]
        #: The label that was printed for each prototype and list of targets, by the object's id.
        self._tables: dict[int, str] = {}
        self._table_prefix = ""

    def lines(self) -> Iterator[str]:
        routine = self._routine
        yield head_text(routine)
        if isinstance(routine, ir.Kernel):
            yield from tuning_lines(routine)
        yield "{"
        body = list(self._body())
        formals = [each.name for each in (*routine.params, *getattr(routine, "results", ()))]
        for name in formals:
            self._registers.pop(name, None)
        others = [each.name for each in routine.variables]
        others += [each.name for each in routine.call_params]
        declarations = [
            *declare_registers(self._registers, (*formals, *others, *self._labels)),
            *map(variable_text, routine.variables),
            *(param_text(param) + ";" for param in routine.call_params),
        ]
        yield from (INDENT + declaration for declaration in declarations)
        if declarations and body and body[0]:
            yield ""
        yield from body
        yield "}"

    def _body(self) -> Iterator[str]:
        registers, located = self._registers, self._annotate or self._files is not None
        place: tuple[str, int] = ("", 0)
        for statement in self._routine.body:
            if isinstance(statement, ir.Label):
                yield f"{statement.name}:"
                continue
            if isinstance(statement, ir.Pragma):
                yield INDENT + pragma_text(statement.text)
                continue
            loc = statement.loc
            if located and loc is not None and loc[:2] != place:
                place = loc[:2]
                yield from self._location(loc)
            guard = f"@{operand_text(statement.guard, registers)} " if statement.guard else ""
            if isinstance(statement, ir.Instr):
                operands = statement.operands and " " + operands_text(statement.operands, registers)
                yield f"{INDENT}{guard}{statement.form.mnemonic}{operands or ''};"
            else:
                yield from self._transfer(statement, guard)

    def _location(self, loc: ir.Loc) -> Iterator[str]:
        if self._annotate and loc.text:
            yield from ("", INDENT + _comment(loc.text))
        if (files := self._files) is not None:
            if loc.file not in files:
                files[loc.file] = max(files.values(), default=0) + 1
            yield f"{INDENT}.loc {files[loc.file]} {loc.line} 0"

    def _transfer(self, statement: ir.Call | ir.Switch, guard: str) -> Iterator[str]:
        """Print a call or an indexed jump, after its prototype or list if that is new."""
        registers = self._registers
        table: ir.Function | tuple[str, ...] | None
        if isinstance(statement, ir.Switch):
            opcode, directive, table = "brx.idx", ".branchtargets", statement.labels
            operands = [operand_text(statement.index, registers)]
        else:
            opcode, directive, table = "call", ".calltargets", statement.candidates
            operands = [operand_text(statement.callee, registers)]
            if statement.results:
                operands.insert(0, f"({operands_text(statement.results, registers)})")
            if statement.arguments:
                operands.append(f"({operands_text(statement.arguments, registers)})")
        if table is not None:
            if id(table) not in self._tables:
                label = self._tables[id(table)] = self._new_table_label()
                if isinstance(table, ir.Function):
                    yield f"{INDENT}{label}: .callprototype {signature_text(table)};"
                else:
                    yield f"{INDENT}{label}: {directive} {', '.join(table)};"
            operands.append(self._tables[id(table)])
        yield f"{INDENT}{guard}{opcode}{'.uni' * statement.uniform} {', '.join(operands)};"

    def _names(self) -> set[str]:
        """Return the names that the body declares or uses, which a new label must avoid."""
        routine, tables = self._routine, {}
        names = symbols_used(routine).union(self._labels)
        for items in (routine.params, getattr(routine, "results", ()), routine.call_params):
            names.update(item.name for item in items)
        names.update(variable.name for variable in routine.variables)
        for statement in routine.body:
            if isinstance(statement, ir.Instr | ir.Call | ir.Switch):
                names.update(reg.name for side in statement.registers() for reg in side)
            if isinstance(statement, ir.Call):
                names.add(statement.callee.name)
                if isinstance(statement.candidates, tuple):
                    tables[id(statement.candidates)] = statement.candidates
        return names.union(*tables.values())

    def _new_table_label(self) -> str:
        if not self._table_prefix:
            names, self._table_prefix = " ".join(self._names()), "$table"
            while self._table_prefix in names:
                self._table_prefix += "$" * len(self._table_prefix)
        return f"{self._table_prefix}{len(self._tables)}"
