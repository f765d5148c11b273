"""Prints the declarations of variables, registers, kernels and functions."""

import itertools
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kaio import ir
from kaio.emit._operands import literals_text, operand_text
from kaio.ir._nodes import Formal, Linkage

INDENT = "    "
_NAMES_PER_LINE = _ITEMS_PER_LINE = 8
_ITEMS_PER_BATCH = 4096
#: How to read an initial value of each size. That of a 128-bit element fits in its first half.
_ELEMENT = {1: "<B", 2: "<H", 4: "<I", 8: "<Q", 16: "<Q8x"}
#: The numbered registers of kaio, nvcc and Triton, which can be declared as a range.
_NUMBERED = re.compile(r"(%(?:[pfhr]|fd|hh|r[dsq]))(0|[1-9]\d{0,5})")
#: The names that could clash with a range. ptxas takes even %r01 for a member of %r<2>.
_IN_A_RANGE = re.compile(r"(%[a-z]+)\d+")


def _linkage(linkage: Linkage) -> str:
    return "" if linkage == "internal" else f".{linkage} "


def _align(align: int | None) -> str:
    return f" .align {align}" if align else ""


def variable_text(variable: ir.Variable) -> str:
    linked = variable.space in ("global", "const")
    linkage = _linkage("extern" if variable.extern else variable.linkage if linked else "internal")
    traits = " .attribute(.managed)" * variable.managed + _align(variable.align)
    size = "[]" if variable.extern else f"[{variable.count}]"
    text = f"{linkage}.{variable.space}{traits} .{variable.type} {variable.name}{size}"
    if variable.initial is None:
        return text + ";"
    return "".join([text, " = {\n", ",\n".join(_initial_rows(variable, variable.initial)), "\n};"])


def _initial_rows(variable: ir.Variable, data: bytes) -> Iterator[str]:
    """Yield the rows many at a time, so that a large table never has an object for each element."""
    size, addresses = variable.type.bits // 8, {each.index: each for each in variable.relocations}
    kind = variable.type if variable.type in ("f32", "f64") else ir.Type.u64
    for start in range(0, len(data), _ITEMS_PER_BATCH * size):
        batch = data[start : start + _ITEMS_PER_BATCH * size]
        batch += bytes(-len(batch) % size)
        items = literals_text([word for (word,) in struct.iter_unpack(_ELEMENT[size], batch)], kind)
        for at in range(len(items)) if addresses else ():
            if address := addresses.get(start // size + at):
                items[at] = _address(address)
        rows = (items[at : at + _ITEMS_PER_LINE] for at in range(0, len(items), _ITEMS_PER_LINE))
        yield INDENT + f",\n{INDENT}".join(map(", ".join, rows))


def _address(relocation: ir.Relocation) -> str:
    name, offset = relocation.symbol.name, relocation.symbol.offset
    text = operand_text(ir.Symbol(f"generic({name})" if relocation.generic else name, offset), {})
    return text if relocation.byte is None else f"0xFF{'00' * relocation.byte}({text})"


def param_text(param: Formal) -> str:
    if isinstance(param, ir.Reg):
        return f".reg .{param.type} {param.name}"
    size = "" if param.count is None else f"[{param.count or ''}]"
    space = "" if param.points_to == "generic" else f" .{param.points_to}"
    pointer = f" .ptr{space}{_align(param.pointee_align)}" if param.points_to else ""
    hidden = ".hidden " * param.hidden
    return f"{hidden}.param{_align(param.align)} .{param.type}{pointer} {param.name}{size}"


def _param_list(params: Iterable[Formal]) -> str:
    lines = ",\n".join(INDENT + param_text(param) for param in params)
    return f"(\n{lines}\n)" if lines else "()"


def signature_text(function: ir.Function) -> str:
    """Return what follows `.func` or `.callprototype`."""
    results = f"({', '.join(map(param_text, function.results))}) " if function.results else ""
    if function.name == "_":
        text = f"{results}_ ({', '.join(map(param_text, function.params))})"
    else:
        text = results + function.name + _param_list(function.params)
    text += " .noreturn" * function.noreturn
    if function.preserved_registers is not None:
        text += f" .abi_preserve {function.preserved_registers}"
    if function.preserved_control is not None:
        text += f" .abi_preserve_control {function.preserved_control}"
    return text


def head_text(routine: ir.Kernel | ir.Function) -> str:
    if isinstance(routine, ir.Function):
        return f"{_linkage(routine.linkage)}.func {signature_text(routine)}"
    return f"{_linkage(routine.linkage)}.entry {routine.name}{_param_list(routine.params)}"


def tuning_lines(kernel: ir.Kernel) -> Iterator[str]:
    directives = {
        ".reqntid": kernel.required_block,
        ".maxntid": kernel.max_block,
        ".minnctapersm": kernel.min_blocks,
        ".maxnreg": kernel.max_registers,
        ".explicitcluster": kernel.explicit_cluster,
        ".reqnctapercluster": kernel.required_cluster,
        ".maxclusterrank": kernel.max_cluster_rank,
        ".blocksareclusters": kernel.blocks_are_clusters,
    }
    for directive, value in directives.items():
        if value is True:
            yield directive
        elif value is not None and value is not False:
            yield f"{directive} {', '.join(map(str, [value] if isinstance(value, int) else value))}"
    yield from map(pragma_text, kernel.pragmas)


def pragma_text(text: str) -> str:
    return f'.pragma "{text}";'


def declare_registers(registers: dict[str, ir.Type], other_names: Iterable[str]) -> Iterator[str]:
    """Declare numbered registers as a range, such as %r<9>, and the others by name."""
    families: defaultdict[str, list[str]] = defaultdict(list)
    for name in registers:
        match = _NUMBERED.fullmatch(name)
        families[match[1] if match else ""].append(name)
    others = (*other_names, *families.get("", ()))
    taken = {match[1] for match in map(_IN_A_RANGE.fullmatch, others) if match}
    by_type: defaultdict[ir.Type, list[str]] = defaultdict(list)
    for prefix, names in sorted(families.items(), reverse=True):
        if prefix and prefix not in taken and len({registers[name] for name in names}) == 1:
            count = 1 + max(int(name[len(prefix) :]) for name in names)
            by_type[registers[names[0]]].append(f"{prefix}<{count}>")
        else:
            for name in names:
                by_type[registers[name]].append(name)
    for type_, names in sorted(by_type.items(), key=lambda item: (item[0].bits, item[0])):
        # Names are grouped by their first letter, so that adding one changes only one line of a
        # diff.
        ordered = sorted(names, key=lambda name: ("<" not in name, name))
        for _, alike in itertools.groupby(ordered, lambda name: "<" in name or name[:2]):
            while line := list(itertools.islice(alike, _NAMES_PER_LINE)):
                yield f".reg .{type_} {', '.join(line)};"
