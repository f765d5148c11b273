"""Whether an instruction's operands fit its form."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kaio.ir import isa
from kaio.ir._nodes import Instr
from kaio.ir._operands import Addr, Imm, Not, Operand, Pair, Part, Reg, Sink, Special, Symbol, Vec
from kaio.ir._types import Type

#: The state space of each variable and parameter in scope, and "label" for each label.
Symbols = Mapping[str, str]
#: These special registers were narrower in early PTX, and can still be read as such.
_ONCE_NARROW = ("%tid", "%ntid", "%ctaid", "%nctaid", "%gridid")


def is_plain(instr: Instr) -> bool:
    """Whether it has only registers of the right types, and no rule could object to those."""
    form, operands = instr.form, instr.operands
    if instr.guard is not None or not form._is_simple:
        return False
    for spec, operand in zip(form.operands, operands):  # noqa: B905 (that is slower)
        if type(operand) is not Reg or operand.type not in spec.registers:
            return False
    return len(operands) == len(form.operands)


def operand_problems(instr: Instr, symbols: Symbols) -> Iterator[str]:
    form, specs = instr.form, instr.specs()
    guard = instr.guard.reg if type(instr.guard) is Not else instr.guard
    if guard is not None and (type(guard) is not Reg or guard.type is not Type.pred):
        yield f"the guard of {form.mnemonic} must be a pred register, not {_describe(guard)}"
    if len(instr.operands) != len(specs):
        counts = " or ".join(map(str, sorted({len(specs) for specs in form.signatures})))
        yield f"{form.mnemonic} takes {counts} operands, not {len(instr.operands)}"
        return
    fitting = True
    for position, (spec, operand) in enumerate(zip(specs, instr.operands, strict=True), 1):
        if type(operand) is Reg and operand.type in spec.registers:
            continue
        if spec.kind == "address":
            problem = _address(operand, spec, form, symbols)
        elif spec.kind == "sink":
            problem = None if type(operand) is Sink else f"must be _, not {_describe(operand)}"
        elif type(operand) is Symbol and spec.symbolic:
            problem = _variable(operand, spec, form, symbols)
        elif spec.kind == "label":
            problem = _label(operand, symbols)
        else:
            problem = _value(operand, spec)
        if problem:
            fitting = False
            yield f"operand {position} of {form.mnemonic} {problem}"
    reject = form.row.reject_operands
    if reject and fitting and (problem := reject(form.modifiers, instr.operands)):
        yield f"{form.mnemonic} {problem}"


def _describe(operand: object) -> str:
    if type(operand) is Reg:
        return f"{operand.name} ({operand.type})"
    if type(operand) is Imm:
        return "an integer literal" if operand.type.is_integer else f"an {operand.type} literal"
    if isinstance(operand, Special | Symbol):
        return operand.name
    if type(operand) is Vec:
        return f"a vector of {len(operand.items)}"
    kinds: dict[type, str] = {Addr: "an address", Sink: "_", Pair: "a pair", Not: "a negation"}
    return kinds.get(type(operand), repr(operand))


def _label(operand: Operand, symbols: Symbols) -> str | None:
    if type(operand) is not Symbol or operand.offset:
        return f"must be a label, not {_describe(operand)}"
    if symbols.get(operand.name) != "label":
        return f"jumps to {operand.name}, a label that is not defined"
    return None


def _address(
    operand: Operand, spec: isa.OperandSpec, form: isa.Form, symbols: Symbols
) -> str | None:
    if type(operand) is not Addr:
        return f"must be an address, not {_describe(operand)}"
    if not -(2**63) <= operand.offset < 2**63:
        return f"has the offset {operand.offset}, which does not fit in 64 bits"
    if operand.unified and (form.opcode != "ld" or spec.space not in (None, "global")):
        return "can't be .unified, which is for loads of global memory"
    if (operand.coordinates or spec.count) and (problem := _coordinates(operand, spec)):
        return problem
    base = operand.base
    if type(base) is Imm:
        return None if spec.space == "local" else "can be a number only in local memory"
    if type(base) is Symbol:
        space = symbols.get(base.name)
        if space is None or space == "label":
            return f"names {base.name}, which is not declared"
        # Parameters and functions are left to `CallChecker`, which has better messages for them.
        allowed = (spec.space,) if spec.space else (*form.row.variables, "param", "function")
        if space not in allowed:
            return f"names {base.name}, which is in {space} memory"
        return None
    widths = (64,) if spec.space in (None, "global") else (32, 64)
    if type(base) is not Reg or not base.type.is_integer or base.type.bits not in widths:
        needed = " or ".join(map(str, widths))
        return f"needs an integer address of {needed} bits, not {_describe(base)}"
    return None


def _coordinates(address: Addr, spec: isa.OperandSpec) -> str | None:
    given = address.coordinates.items if address.coordinates else ()
    if len(given) != spec.count or not address.coordinates:
        return f"must have {spec.count} coordinates, not {len(given)}"
    if address.offset:
        return "must find its tensor map with no offset"
    return _items(address.coordinates, spec._replace(type=Type.s32))


def _variable(
    symbol: Symbol, spec: isa.OperandSpec, form: isa.Form, symbols: Symbols
) -> str | None:
    space = symbols.get(symbol.name, "label")
    if space == "label":
        return f"names {symbol.name}, which is not declared"
    if form.space not in (None, space) and space != "function":
        return f"names {symbol.name}, which is in {space} memory"
    if spec.type.bits < (64 if space == "global" else 32):
        return f"is too narrow for the address of {symbol.name}"
    return None


def _value(operand: Operand, spec: isa.OperandSpec) -> str | None:
    if spec.count:
        if type(operand) is Sink and spec.droppable:
            return None
        if type(operand) is not Vec or len(operand.items) != spec.count:
            return f"must be a vector of {spec.count}, not {_describe(operand)}"
        return _items(operand, spec)
    if type(operand) is Vec and spec.splittable:
        parts = len(operand.items)
        if parts not in (2, 4) or spec.type.bits < 8 * parts:
            return f"can't be split into {parts} parts"
        return _items(operand, spec._replace(type=Type(f"b{spec.type.bits // parts}")))
    if type(operand) is Pair and type(operand.first) is type(operand.second) is Sink:
        return "must have a register in it"
    if spec.paired and (type(operand) is not Pair or type(operand.second) is Sink):
        return f"must be a pair with a predicate, d|p, not {_describe(operand)}"
    if type(operand) is Pair and spec.pairable:
        flag = spec._replace(type=Type.pred, droppable=True)
        return _scalar(operand.first, spec) or _scalar(operand.second, flag)
    if type(operand) is Not and spec.negatable:
        return _scalar(operand.reg, spec)
    if type(operand) is Part:
        if operand.negated and not spec.signable:
            return "can't have a minus sign"
        if operand.selector and not re.fullmatch(spec.selectors, operand.selector):
            return f"can't have the selector .{operand.selector}"
        return _scalar(operand.reg if spec.signable or spec.selectors else operand, spec)
    return _scalar(operand, spec)


def _special(name: str, spec: isa.OperandSpec) -> str | None:
    if name not in isa.SPECIAL_REGISTERS:
        return f"names {name}, which is not a special register"
    held = isa.SPECIAL_REGISTERS[name][0]
    legacy = name.partition(".")[0] in _ONCE_NARROW and spec.type.is_integer and not spec.count
    if spec.type.accepts(held, wider=spec.wider) or (legacy and 16 <= spec.type.bits < held.bits):
        return None
    return f"must be {spec.type}, not {name} ({held})"


def _items(vector: Vec, spec: isa.OperandSpec) -> str | None:
    sizes = {item.type.bits for item in vector.items if type(item) is Reg}
    if not sizes and (spec.writes or spec.computed):
        return "must have a register in it"
    if len(sizes) > 1:
        return "mixes registers of different sizes"
    each = spec._replace(count=len(vector.items), computed=False, droppable=not spec.reads)
    return next(filter(None, (_scalar(item, each) for item in vector.items)), None)


def _scalar(operand: Operand, spec: isa.OperandSpec) -> str | None:
    wanted = spec.type
    if type(operand) is Imm and operand.type.is_integer:
        if spec.values is not None and operand.bits not in spec.values:
            return f"must be {_choices(spec.values)}, not {operand.bits}"
    elif spec.literal:
        return f"must be an integer literal, not {_describe(operand)}"
    if type(operand) is Reg:
        fits = wanted.accepts(operand.type, wider=spec.wider)
    elif type(operand) is Special and spec.special:
        return _special(operand.name, spec)
    elif spec.writes or spec.computed:
        if type(operand) is Sink and spec.droppable:
            return None
        return f"must be a register, not {_describe(operand)}"
    elif type(operand) is Imm and operand.type.is_integer:
        if not -(2**63) <= operand.bits < 2**64:
            return f"is {operand.bits}, which does not fit in 64 bits"
        fits = wanted.is_integer or wanted is Type.pred
    elif type(operand) is Imm:
        as_bits = wanted.kind == "bits" and wanted.bits == operand.type.bits
        fits = operand.type in ("f32", "f64") and (as_bits or wanted in ("f32", "f64"))
    else:
        fits = False
    return None if fits else f"must be {wanted}, not {_describe(operand)}"


def _choices(values: Sequence[int]) -> str:
    if not isinstance(values, range):
        return " or ".join(map(str, values))
    multiple = f"a multiple of {values.step} " if values.step > 1 else ""
    return f"{multiple}from {values[0]} to {values[-1]}"
