"""Prints a module. The text is ASCII and depends on nothing but the module."""

import re
from collections import defaultdict
from collections.abc import Iterator

from kaio import ir
from kaio.emit._operands import literal_text, operand_text, operands_text
from kaio.ir._queries import lowest_version

_INDENT = "    "
_NUMBERED = re.compile(r"(%[a-z]+)(0|[1-9]\d{0,5})")
_UNSAFE_IN_PATH = re.compile(r'[^ -~]|["%\\]')


def emit_ptx(module: ir.PtxModule, *, annotate: bool = False, line_info: bool = False) -> str:
    """Return a module's PTX, under the lowest `.version` that serves. This does not validate.

    `annotate` puts each source line above its instructions, as a comment. `line_info` adds the
    `.file` and `.loc` directives that profilers and the simulator read.
    """
    major, minor = lowest_version(module)
    sections = [f".version {major}.{minor}\n.target {module.target}\n.address_size 64"]
    if module.variables:
        sections.append("\n".join(_variable(variable, True) for variable in module.variables))
    files: dict[str, int] | None = {} if line_info else None
    sections += ["\n".join(_kernel(kernel, annotate, files)) for kernel in module.kernels]
    if files:
        sections.append("\n".join(f'.file {n} "{_quote(path)}"' for path, n in files.items()))
    return "\n\n".join(sections) + "\n"


def _quote(path: str) -> str:
    """Percent-encode what ptxas can't take in a string. The parser undoes this."""
    return _UNSAFE_IN_PATH.sub(
        lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode(errors="replace")), path
    )


def _comment(text: str) -> str:
    escaped = re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text)
    # A C preprocessor would join the next line to a comment that ends in a backslash.
    return "// " + escaped.rstrip("\\ ")


def _variable(variable: ir.Variable, in_module: bool) -> str:
    visible = in_module and variable.space != "shared"
    linkage = ".extern " if variable.extern else ".visible " if visible else ""
    align = f" .align {variable.align}" if variable.align else ""
    size = "[]" if variable.extern else f"[{variable.count}]"
    text = f"{linkage}.{variable.space}{align} .{variable.type} {variable.name}{size}"
    if not variable.initial:
        return text + ";"
    step, data = variable.type.bits // 8, variable.initial
    kind = variable.type if variable.type in ("f32", "f64") else ir.Type.u64
    words = (int.from_bytes(data[at : at + step], "little") for at in range(0, len(data), step))
    literals = [literal_text(ir.Imm(word, kind)) for word in words]
    rows = (_INDENT + ", ".join(literals[at : at + 8]) for at in range(0, len(literals), 8))
    return text + " = {\n" + ",\n".join(rows) + "\n};"


def _param(param: ir.Param) -> str:
    align = f" .align {param.align}" if param.align else ""
    size = "" if param.count is None else f"[{param.count}]"
    return f"{_INDENT}.param{align} .{param.type} {param.name}{size}"


def _kernel(kernel: ir.Kernel, annotate: bool, files: dict[str, int] | None) -> Iterator[str]:
    params = ",\n".join(map(_param, kernel.params))
    yield f".visible .entry {kernel.name}(" + (f"\n{params}\n)" if params else ")")
    for directive, shape in ((".reqntid", kernel.required_block), (".maxntid", kernel.max_block)):
        if shape:
            yield f"{directive} {', '.join(map(str, shape))}"
    if kernel.min_blocks:
        yield f".minnctapersm {kernel.min_blocks}"
    if kernel.max_registers:
        yield f".maxnreg {kernel.max_registers}"
    if kernel.explicit_cluster:
        yield ".explicitcluster"
    if kernel.required_cluster:
        yield f".reqnctapercluster {', '.join(map(str, kernel.required_cluster))}"
    if kernel.max_cluster_rank:
        yield f".maxclusterrank {kernel.max_cluster_rank}"
    yield "{"
    registers: dict[str, ir.Type] = {}
    body = list(_body(kernel, annotate, files, registers))
    declarations = [*_declare(registers), *(_variable(v, False) for v in kernel.variables)]
    yield from (_INDENT + declaration for declaration in declarations)
    if declarations and body and body[0]:
        yield ""
    yield from body
    yield "}"


def _declare(registers: dict[str, ir.Type]) -> Iterator[str]:
    """Declare numbered registers as a range, such as %r<9>, and the others by name."""
    families: defaultdict[str, list[str]] = defaultdict(list)
    for name in registers:
        match = _NUMBERED.fullmatch(name)
        families[match[1] if match else ""].append(name)
    by_type: defaultdict[ir.Type, list[str]] = defaultdict(list)
    for prefix, names in sorted(families.items(), reverse=True):
        if prefix and len({registers[name] for name in names}) == 1:
            count = 1 + max(int(name[len(prefix) :]) for name in names)
            by_type[registers[names[0]]].append(f"{prefix}<{count}>")
        else:
            for name in names:
                by_type[registers[name]].append(name)
    for type_, names in sorted(by_type.items(), key=lambda item: (item[0].bits, item[0])):
        for at in range(0, len(names), 6):
            yield f".reg .{type_} {', '.join(names[at : at + 6])};"


def _body(
    kernel: ir.Kernel, annotate: bool, files: dict[str, int] | None, registers: dict[str, ir.Type]
) -> Iterator[str]:
    place: tuple[str, int] = ("", 0)
    for statement in kernel.body:
        if isinstance(statement, ir.Label):
            yield f"{statement.name}:"
        elif isinstance(statement, ir.Pragma):
            yield f'{_INDENT}.pragma "{statement.text}";'
        else:
            loc = statement.loc
            if loc is not None and (annotate or files is not None) and loc[:2] != place:
                place = loc[:2]
                if annotate and loc.text:
                    yield from ("", _INDENT + _comment(loc.text))
                if files is not None:
                    yield f"{_INDENT}.loc {files.setdefault(loc.file, len(files) + 1)} {loc.line} 0"
            guard = f"@{operand_text(statement.guard, registers)} " if statement.guard else ""
            operands = (
                " " + operands_text(statement.operands, registers) if statement.operands else ""
            )
            yield f"{_INDENT}{guard}{statement.form.mnemonic}{operands};"
