"""Whether an instruction's operands fit its form."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kaio.ir import isa
from kaio.ir._nodes import Instr
from kaio.ir._operands import Addr, Imm, Not, Operand, Pair, Part, Reg, Sink, Special, Symbol, Vec
from kaio.ir._types import Type

#: The state space of each variable and parameter in scope, and "label" for each label.
Symbols = Mapping[str, str]


def operand_problems(instr: Instr, symbols: Symbols) -> Iterator[str]:
    form, specs = instr.form, instr.specs()
    guard = instr.guard.reg if type(instr.guard) is Not else instr.guard
    if guard is not None and (type(guard) is not Reg or guard.type is not Type.pred):
        yield f"the guard of {form.mnemonic} must be a pred register, not {_describe(guard)}"
    if len(instr.operands) != len(specs):
        counts = " or ".join(map(str, sorted({len(specs) for specs in form.signatures})))
        yield f"{form.mnemonic} takes {counts} operands, not {len(instr.operands)}"
        return
    for position, (spec, operand) in enumerate(zip(specs, instr.operands, strict=True), 1):
        if type(operand) is Reg and operand.type in spec.registers:
            continue
        if spec.kind == "address":
            problem = _address(operand, spec, form, symbols)
        elif spec.kind == "sink":
            problem = None if type(operand) is Sink else f"must be _, not {_describe(operand)}"
        elif spec.kind == "label":
            problem = _label(operand, symbols)
        else:
            problem = _value(operand, spec, symbols)
        if problem:
            yield f"operand {position} of {form.mnemonic} {problem}"
    if (
        form.opcode == "mov"
        and specs[0].splittable
        and all(type(operand) is Vec for operand in instr.operands)
    ):
        yield f"only one operand of {form.mnemonic} may be a vector"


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
    if not -(2**31) <= operand.offset < 2**31:
        return f"has the offset {operand.offset}, which does not fit in 32 bits"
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
        if spec.space not in (None, space):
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
    if address.offset or type(address.base) is not Reg:
        return "must find its tensor map in a register, with no offset"
    return _items(address.coordinates, spec._replace(type=Type.s32))


def _value(operand: Operand, spec: isa.OperandSpec, symbols: Symbols) -> str | None:
    if spec.count:
        if type(operand) is not Vec or len(operand.items) != spec.count:
            return f"must be a vector of {spec.count}, not {_describe(operand)}"
        return _items(operand, spec)
    if type(operand) is Vec and spec.splittable:
        parts = len(operand.items)
        if parts not in (2, 4) or spec.type.bits < 8 * parts:
            return f"can't be split into {parts} parts"
        return _items(operand, spec._replace(type=Type(f"b{spec.type.bits // parts}")))
    if spec.paired and (type(operand) is not Pair or type(operand.second) is Sink):
        return f"must be a pair with a predicate, d|p, not {_describe(operand)}"
    if type(operand) is Pair and spec.pairable:
        flag = spec._replace(type=Type.pred)
        return _scalar(operand.first, spec, True) or _scalar(operand.second, flag, True)
    if type(operand) is Not and spec.negatable:
        return _scalar(operand.reg, spec)
    if type(operand) is Part:
        if operand.negated and not spec.signable:
            return "can't have a minus sign"
        if operand.selector and not re.fullmatch(spec.selectors, operand.selector):
            return f"can't have the selector .{operand.selector}"
        return _scalar(operand.reg if spec.signable or spec.selectors else operand, spec)
    if type(operand) is Special and spec.special:
        if operand.name not in isa.SPECIAL_REGISTERS:
            return f"names {operand.name}, which is not a special register"
        held = isa.SPECIAL_REGISTERS[operand.name][0]
        legacy = "." in operand.name and spec.type.bits == 16
        if not legacy and not spec.type.accepts(held, wider=spec.wider):
            return f"must be {spec.type}, not {operand.name} ({held})"
        return None
    if type(operand) is Symbol and spec.symbolic:
        if symbols.get(operand.name, "label") == "label":
            return f"names {operand.name}, which is not declared"
        return None if spec.type.bits >= 32 else f"is too narrow for the address of {operand.name}"
    return _scalar(operand, spec)


def _items(vector: Vec, spec: isa.OperandSpec) -> str | None:
    if all(type(item) is Sink for item in vector.items):
        return "must have a register in it"
    if len({item.type.bits for item in vector.items if type(item) is Reg}) > 1:
        return "mixes registers of different sizes"
    return next(filter(None, (_scalar(item, spec, True) for item in vector.items)), None)


def _scalar(operand: Operand, spec: isa.OperandSpec, droppable: bool = False) -> str | None:
    wanted = spec.type
    if type(operand) is Imm and operand.type.is_integer:
        if spec.values is not None and operand.bits not in spec.values:
            return f"must be {_choices(spec.values)}, not {operand.bits}"
    elif spec.literal:
        return f"must be an integer literal, not {_describe(operand)}"
    if type(operand) is Reg:
        fits = wanted.accepts(operand.type, wider=spec.wider)
    elif spec.writes:
        if type(operand) is Sink and (droppable or spec.droppable):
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
