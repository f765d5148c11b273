"""The stack: a variable in local memory, which is filled from the bottom up."""

from collections.abc import Sequence

from kaio.ir import Addr, Imm, Instr, Reg, Symbol, Type, Variable
from kaio.ir._operands import Operand
from kaio.sim._lowering._system import BAD_RESTORE, STACK_OVERFLOW
from kaio.sim._lowering._writer import TEST, BodyWriter
from kaio.sim._memory import WIDEST_ACCESS, padded

#: Each thread's stack, besides one frame of each recursive function. A GPU's default is 1 KiB.
STACK_BYTES = 16 << 10
STACK_OPCODES = ("alloca", "stacksave", "stackrestore")
#: The first free byte. It is always a multiple of WIDEST_ACCESS.
TOP = Reg("the stack's top", Type.b64)
_START, _SIZE, _WORD = (Reg(f"the stack's {name}", Type.b64) for name in ("start", "size", "word"))
_NAME = "the stack"


class Stack:
    def __init__(self, frame_bytes: int) -> None:
        self._nbytes = padded(STACK_BYTES + frame_bytes)
        self.variable = Variable(_NAME, "local", Type.b8, self._nbytes, WIDEST_ACCESS)
        self.is_used = False

    def start(self, code: BodyWriter) -> None:
        code.add("mov.u64", TOP, Symbol(_NAME))

    def allocate(self, code: BodyWriter, start: Reg, size: Reg | int, align: int = 1) -> None:
        """Write code that takes `size` bytes, a multiple of WIDEST_ACCESS, at `start`."""
        self.is_used = True
        if align > WIDEST_ACCESS:
            _round_up(code, TOP, align)
        code.move(start, TOP)
        code.add("add.u64", TOP, TOP, size)
        code.add("mov.u64", _WORD, Symbol(_NAME, self._nbytes))
        code.add("setp.hi.u64", TEST, TOP, _WORD)
        code.add(STACK_OVERFLOW, self._nbytes, guard=TEST)

    def lower(
        self, code: BodyWriter, instr: Instr, operands: Sequence[Operand], floor: Reg
    ) -> None:
        """Write the code for one of STACK_OPCODES. `floor` is the top at the function's entry."""
        opcode, type_ = instr.form.opcode, instr.form.modifiers["T"]
        if opcode == "stacksave":
            code.add(f"cvt.{type_}.u64", operands[0], TOP)
        elif opcode == "stackrestore":
            code.add(f"cvt.u64.{type_}", _START, operands[0])
            code.add("setp.lo.u64", TEST, _START, floor)
            code.add("setp.hi.or.u64", TEST, _START, TOP, TEST)
            code.add(BAD_RESTORE, _START, guard=TEST)
            code.move(TOP, _START)
        else:
            align = max((each.bits for each in operands[2:] if type(each) is Imm), default=1)
            code.add(f"cvt.u64.{type_}", _SIZE, operands[1])
            code.add("min.u64", _SIZE, _SIZE, self._nbytes + 1)  # so that the sum can't wrap
            _round_up(code, _SIZE, WIDEST_ACCESS)
            self.allocate(code, _START, _SIZE, align)
            code.add(f"cvt.{type_}.u64", operands[0], _START)

    def push(self, code: BodyWriter, registers: Sequence[Reg]) -> None:
        offsets, nbytes = _offsets(registers)
        if registers:
            self.allocate(code, _START, nbytes)
        for reg, offset in offsets.items():
            if reg.type is Type.pred:
                code.add("selp.b64", _WORD, 1, 0, reg)
                code.add("st.local.b8", Addr(_START, offset), _WORD)
            else:
                code.store(Addr(_START, offset), reg, reg.type)

    def pop(self, code: BodyWriter, registers: Sequence[Reg]) -> None:
        offsets, nbytes = _offsets(registers)
        if registers:
            code.add("sub.u64", TOP, TOP, nbytes)
        for reg, offset in offsets.items():
            if reg.type is Type.pred:
                code.add("ld.local.b8", _WORD, Addr(TOP, offset))
                code.add("setp.ne.b64", reg, _WORD, 0)
            else:
                code.load(reg, Addr(TOP, offset))


def _round_up(code: BodyWriter, reg: Reg, align: int) -> None:
    code.add("add.u64", reg, reg, align - 1)
    code.add("and.b64", reg, reg, -align)


def _offsets(registers: Sequence[Reg]) -> tuple[dict[Reg, int], int]:
    offsets, end = {}, 0
    for reg in sorted(registers, key=lambda reg: (-reg.type.bits, reg.name)):
        offsets[reg] = end
        end += max(reg.type.bits // 8, 1)
    return offsets, padded(end)
