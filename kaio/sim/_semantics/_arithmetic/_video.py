"""Video instructions. Every source is widened to 64 bits, by its own type, and computed there.

GPUs no longer have the scalar ones, and ptxas emulates them. Its code differs from the manual when
a value is out of range, and the simulator follows the code.
"""

import operator
from collections.abc import Callable

import numpy as np

from kaio.ir import Part, Type
from kaio.ir._operands import Operand
from kaio.ir.isa import Form
from kaio.sim._semantics._registry import Operation, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._operands import Site, reader, writer
from kaio.sim._values import Value, bits_of, where

_OPERATIONS: dict[str, Operation] = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vavrg": lambda a, b: (a + b + (a + b >= 0)) >> 1,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
    "vshl": operator.lshift,
    "vshr": operator.rshift,
}


def _selector(operand: Operand) -> str:
    return operand.selector if type(operand) is Part else ""


def _field(selector: str) -> tuple[int, int]:
    """Return where the part of a word that a scalar selector names begins, and its width."""
    bits = {"b": 8, "h": 16, "": 32}[selector[:1]]
    return bits * int(selector[1:] or 0), bits


def _extract(word: Value, start: int, bits: int, type_: str) -> Value:
    part = word >> start & (1 << bits) - 1
    return (part ^ 1 << bits - 1) - (1 << bits - 1) if type_ == "s32" else part


def _insert(word: Value, part: Value, start: int, bits: int) -> Value:
    mask = (1 << bits) - 1 << start
    return word & ~mask | part << start & mask


def _saturated(value: Value, bits: int, type_: str) -> Value:
    lowest = -(1 << bits - 1) if type_ == "s32" else 0
    return value.clip(lowest, lowest + (1 << bits) - 1)


def _scalar_saturated(value: Value, bits: int, form: Form) -> Value:
    type_ = form.modifiers["D"]
    if form.opcode in ("vshl", "vshr"):
        return _saturated(_extract(value, 0, 34, "s32"), 32, type_)
    if bits < 32:
        highest = np.int64((1 << bits - (type_ == "s32")) - 1)
        return where(value < 0, highest, np.minimum(value, highest))
    return _saturated(value, 32, type_) if type_ == "s32" else np.maximum(value, 0)


def _operation(form: Form) -> Operation:
    if "compare" not in form.modifiers:
        return _OPERATIONS[form.opcode.rstrip("24")]
    compare = getattr(operator, form.modifiers["compare"])
    return lambda a, b: compare(a, b).astype(np.int64)


def _step(site: Site, function: Callable[..., Value]) -> Step:
    result, *sources = (each.reg if type(each) is Part else each for each in site.operands)
    write = writer(result, Type.u32)
    readers = [reader(source, Type.u32, site.layout) for source in sources]
    return lambda group: write(
        group, function(*[read(group).astype(np.int64) for read in readers]).astype(np.uint32)
    )


@handles("vadd vsub vabsdiff vmin vmax vshl vshr vset", "D A B sat op mode compare")
def _scalar(site: Site) -> Step:
    modifiers, operation = site.form.modifiers, _operation(site.form)
    place, first, second = (_field(_selector(operand)) for operand in site.operands[:3])
    result_type, opcode = modifiers.get("D", modifiers["A"]), site.form.opcode
    saturates = "sat" in modifiers
    keeps_a_word = opcode in ("vadd", "vsub") or (saturates and "mode" in modifiers)

    def function(a: Value, b: Value, c: Value | None = None) -> Value:
        a, b = _extract(a, *first, modifiers["A"]), _extract(b, *second, modifiers["B"])
        if "mode" in modifiers:
            b = np.minimum(b, 32) if modifiers["mode"] == "clamp" else b & 31
        result = operation(a, b)
        if saturates:
            result = _scalar_saturated(result, place[1], site.form)
        if c is None:
            return result
        if "op" in modifiers:
            result = _extract(result, 0, 32, "s32") if keeps_a_word else result
            terms = result, _extract(c, 0, 32, result_type)
            second_operation = _OPERATIONS["v" + modifiers["op"]]
            return second_operation(*(terms if result_type == "s32" else map(bits_of, terms)))
        return _insert(c, result, *place)

    return _step(site, function)


@handles("vmad", "D A B po sat scale")
def _multiply_add(site: Site) -> Step:
    modifiers, sources = site.form.modifiers, site.operands[1:]
    first, second = (_field(_selector(operand)) for operand in sources[:2])
    minus_a, minus_b, minus_c = (type(each) is Part and each.negated for each in sources)
    signed = "s32" in (modifiers["A"], modifiers["B"]) or minus_a != minus_b or minus_c
    type_ = "s32" if signed else "u32"
    shift = int(modifiers.get("scale", "shr0")[3:])

    def function(a: Value, b: Value, c: Value) -> Value:
        a, b = _extract(a, *first, modifiers["A"]), _extract(b, *second, modifiers["B"])
        a, b, c = (_extract(word, 0, 32, "s32") for word in (a, b, c))
        product = a * b
        total = (-product if minus_a != minus_b else product) + (-c if minus_c else c)
        total = total + ("po" in modifiers)
        total = total >> shift if signed else (bits_of(total) >> shift).view(np.int64)
        return _saturated(total, 32, type_) if "sat" in modifiers else total

    return _step(site, function)


@handles(
    "vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4",
    "D A B sat op compare",
)
def _lanewise(site: Site) -> Step:
    modifiers, operation = site.form.modifiers, _operation(site.form)
    lanes = int(site.form.opcode[-1])
    bits = 32 // lanes

    def chosen(position: int, first: int) -> list[int]:
        """A selector lists its lanes from the highest down."""
        digits = _selector(site.operands[position])[:0:-1]
        return list(map(int, digits) if digits else range(first, first + lanes))

    written, left, right = chosen(0, 0), chosen(1, 0), chosen(2, lanes)

    def function(a: Value, b: Value, c: Value) -> Value:
        both = a | b << 32
        for lane in written:
            result = operation(
                _extract(both, bits * left[lane], bits, modifiers["A"]),
                _extract(both, bits * right[lane], bits, modifiers["B"]),
            )
            if "sat" in modifiers:
                result = _saturated(result, bits, modifiers["D"])
            c = c + result if "op" in modifiers else _insert(c, result, bits * lane, bits)
        return c

    return _step(site, function)
