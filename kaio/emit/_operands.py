"""Prints operands."""

from collections.abc import Iterable

from kaio import ir
from kaio.ir._operands import Operand


def literals_text(words: Iterable[int], type_: ir.Type) -> list[str]:
    if type_ is ir.Type.f32:
        return [f"0f{bits:08X}" for bits in words]
    if type_ is ir.Type.f64:
        return [f"0d{bits:016X}" for bits in words]
    return [f"0x{bits:X}" if bits >= 1 << 24 else str(bits) for bits in words]


def operands_text(operands: Iterable[Operand], registers: dict[str, ir.Type]) -> str:
    return ", ".join([operand_text(operand, registers) for operand in operands])


def operand_text(operand: Operand, registers: dict[str, ir.Type]) -> str:
    """Return an operand's text, noting in `registers` those that it names."""
    match operand:
        case ir.Reg():
            registers[operand.name] = operand.type
            return operand.name
        case ir.Imm():
            return literals_text([operand.bits], operand.type)[0]
        case ir.Addr(base, offset):
            text = operand_text(base, registers) + (
                f"+{offset}" if offset or operand.plus_zero else ""
            )
            if operand.coordinates:
                text += ", " + operand_text(operand.coordinates, registers)
            return f"[{text}].unified" if operand.unified else f"[{text}]"
        case ir.Symbol(name, offset):
            return f"{name}+{offset}" if offset else name
        case ir.Special(name):
            return name
        case ir.Vec(items):
            return "{" + operands_text(items, registers) + "}"
        case ir.Pair(first, second):
            return f"{operand_text(first, registers)}|{operand_text(second, registers)}"
        case ir.Not(reg):
            return "!" + operand_text(reg, registers)
        case ir.Part(reg, selector, negated):
            return "-" * negated + operand_text(reg, registers) + (selector and f".{selector}")
        case ir.Sink():
            return "_"
