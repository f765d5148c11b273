"""`kaio.asm`: any instruction of the table, from Python."""

from typing import Any

from kaio import ir
from kaio._errors import ValidationError
from kaio._types import _dtypes
from kaio._types._dtypes import ScalarType, bf16, boolean, f16, i64, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, compute, constant, fresh, is_number, register_type
from kaio.dsl._memory._access import Pointer
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._casts import UNSIGNED_OF_SIZE, bitcast
from kaio.dsl._scalar._promote import describe, number, typed
from kaio.ir import isa
from kaio.ir._operands import Operand


def asm(mnemonic: str, *inputs: Any) -> Any:
    """Run one PTX instruction.

    Args:
        mnemonic: The instruction with its modifiers and types, such as `"ex2.approx.ftz.f32"`.
        *inputs: The operands that it reads, in order: a tuple for a vector, a view such as `x[i:]`
            for an address, and a name such as `"%clock"` for a special register.

    Returns:
        None if it writes no register. Otherwise its result, or a tuple for a vector or for several
        results. Untyped and packed results come back as unsigned integers.

    Raises:
        CompileError: If the instruction is unknown, jumps, takes a tensor map or a 128-bit
            register, or changes its registers asynchronously; or if the operands don't fit it.
    """
    code = builder()
    form = _form(mnemonic)
    remaining = iter(inputs)
    operands: list[Operand] = []
    results: list[tuple[isa.OperandSpec, list[Value]]] = []
    pointers: list[Pointer] = []
    for spec in _signature(form, inputs):
        if spec.kind == "sink":
            operands.append(ir.Sink())
        elif spec.kind == "address":
            pointer = _pointer(form, spec, next(remaining))
            operands.append(pointer.operand())
            # A copy writes its destination, and must not be taken to write its source too.
            pointers += [] if spec.role == "src" and pointers else [pointer]
        elif spec.writes:
            values = [fresh(_holder(spec)) for _ in range(spec.count or 1)]
            results.append((spec, values))
            registers = [value.register for value in values]
            # A comparison of pairs has a result for each half.
            if spec.paired or (spec.pairable and form.operands[1].type.endswith("x2")):
                flag = fresh(boolean)
                results.append((spec._replace(type=ir.Type.pred), [flag]))
                operands.append(ir.Pair(registers[0], flag.register))
            else:
                operands.append(ir.Vec(registers) if spec.count else registers[0])
        else:
            operands.append(_input(form, spec, usable(next(remaining))))
    if pointers:
        roots = frozenset().union(*(pointer.roots for pointer in pointers))
        pointers[0]._replace(roots=roots).emit(mnemonic, *operands)
    else:
        code.emit(mnemonic, *operands)
    returned = []
    for spec, values in results:
        values = [bitcast(v, _scalar_type(spec.type)) if v.dtype is f16 else v for v in values]
        returned.append(tuple(values) if spec.count else values[0])
    return tuple(returned) if len(returned) > 1 else returned[0] if returned else None


def _form(mnemonic: Any) -> isa.Form:
    if not isinstance(mnemonic, str):
        raise Refusal(f"kaio.asm takes a mnemonic first, not {describe(mnemonic)}")
    try:
        form = isa.form(mnemonic)
    except ValidationError as error:
        raise Refusal(str(error)) from None
    if isa.Effect.BRANCHES in form.effect:
        raise Refusal("kaio.asm can't jump\nUse Python's own if, for and while.")
    for spec in form.operands:
        if obstacle := _obstacle(spec):
            raise Refusal(
                f"kaio.asm can't run {mnemonic}, which {obstacle}\n"
                "Write the kernel as PTX or with kaio.ir."
            )
    return form


def _obstacle(spec: isa.OperandSpec) -> str | None:
    if spec.kind == "address":
        return "takes a tensor map" if spec.count else None
    if spec.reads and spec.writes:
        return "changes its registers while later instructions run"
    return "needs a 128-bit register" if spec.type.bits > 64 else None


def _signature(form: isa.Form, inputs: tuple[Any, ...]) -> tuple[isa.OperandSpec, ...]:
    """Of the lists of operands with so many to read, return the first that suits their types."""
    read = {specs: [spec for spec in specs if spec.reads] for specs in form.signatures}
    fitting = [specs for specs in read if len(read[specs]) == len(inputs)]
    if not fitting:
        counts = " or ".join(map(str, sorted(set(map(len, read.values())))))
        raise Refusal(f"{form.mnemonic} reads {counts} operands, and was given {len(inputs)}")
    return next((specs for specs in fitting if all(map(_suits, read[specs], inputs))), fitting[0])


def _suits(spec: isa.OperandSpec, item: Any) -> bool:
    if isinstance(item, Value):
        dtype = _scalar_type(spec.type)
        return _takes_operand_type(item, dtype) or _fits(item.dtype, spec.type, dtype)
    return isinstance(item, bool) == (spec.type == "pred")


def _takes_operand_type(value: Value, dtype: ScalarType) -> bool:
    """One of Python's own numbers takes the operand's type, as it does when it is a constant."""
    is_number = boolean not in (value.dtype, dtype)
    return bool(value.weak) and is_number and (dtype.is_float or not value.dtype.is_float)


def _scalar_type(type_: ir.Type) -> ScalarType:
    if type_ in ("pred", "bf16", "f16", "f32", "f64"):
        return boolean if type_ == "pred" else getattr(_dtypes, type_)
    if type_.kind == "signed":
        return getattr(_dtypes, f"i{type_.bits}")  # type: ignore[no-any-return]
    return UNSIGNED_OF_SIZE[type_.bits // 8]


def _holder(spec: isa.OperandSpec) -> ScalarType:
    """A type held in the kind of register that the operand needs."""
    dtype = _scalar_type(spec.type)
    return f16 if dtype.bits == 16 and dtype is not bf16 else dtype


def _pointer(form: isa.Form, spec: isa.OperandSpec, item: Any) -> Pointer:
    if isinstance(item, ArrayValue):
        item = item.pointer(writing=isa.Effect.WRITES in form.effect and spec.role != "src")
    if not isinstance(item, Pointer):
        raise Refusal(
            f"{form.mnemonic} needs an address, not {describe(item)}\n"
            "Give a view that starts at the element, such as x[i:]."
        )
    if form.modifiers.keys() & {"vec", "num", "src"}:  # it moves several elements at once
        builder().vectorised |= item.roots
    if spec.space is None and item.space != "global":
        address = compute(
            i64, f"cvta.{item.space}.u64", typed(bitcast(item.base + item.offset, u32), i64)
        )
        return item._replace(base=address, offset=0)
    if spec.space not in (None, item.space) and not (spec.cluster and "cluster" in item.space):
        raise Refusal(f"{form.mnemonic} can't address an array in {item.space} memory")
    return item


def _input(form: isa.Form, spec: isa.OperandSpec, item: Any) -> Operand:
    if isinstance(item, str) and spec.special and item in isa.SPECIAL_REGISTERS:
        return ir.Special(item)
    if not spec.count:
        return _scalar(form, spec, item)
    if not isinstance(item, tuple | list) or len(item) != spec.count:
        raise Refusal(f"{form.mnemonic} needs a tuple of {spec.count} here, not {describe(item)}")
    return ir.Vec([_scalar(form, spec._replace(count=0), each, True) for each in item])


def _scalar(
    form: isa.Form, spec: isa.OperandSpec, item: Any, in_register: bool = False
) -> ir.Reg | ir.Imm:
    dtype = _scalar_type(spec.type)
    item = getattr(item, "packed_bits", item)
    value = number(item) if is_number(item) else None
    if (
        isinstance(value, int)
        and dtype.is_integer
        and -(1 << dtype.bits - 1) <= value < 1 << dtype.bits
    ):
        value = constant(value, dtype)
    elif (isinstance(value, int | float) and (dtype.is_float or dtype is boolean)) or (
        isinstance(value, Value) and _takes_operand_type(value, dtype)
    ):
        value = typed(value, dtype)
    if not isinstance(value, Value) or not _fits(value.dtype, spec.type, dtype):
        raise Refusal(
            f"{form.mnemonic} needs {spec.type} here, not {describe(item)}\n"
            f"Convert it with {dtype}(...), or reinterpret it with kaio.bitcast."
        )
    if spec.literal:
        return ir.Imm(int(value))
    if dtype.bits == 16 and register_type(value.dtype) != "b16":
        value = bitcast(value, f16)
    in_register |= spec.computed or spec.type.kind == "packed" or spec.type == "f16x2"
    return value.register if in_register else value.operand


def _fits(given: ScalarType, type_: ir.Type, natural: ScalarType) -> bool:
    if given is natural or boolean in (given, natural):
        return given is natural
    if given.bits != natural.bits:
        return False
    return type_.kind == "bits" or (given.is_integer and natural.is_integer)
