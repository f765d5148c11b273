"""Inlines most functions into their callers, and makes subroutines of the others.

A subroutine's caller saves its live registers on the stack and jumps to it. The subroutine returns
by jumping on a number that says which call it was.
"""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import attrs

from kaio._errors import PtxLoadError
from kaio.ir import (
    Call,
    Function,
    Imm,
    Instr,
    Kernel,
    Label,
    Loc,
    Not,
    Pragma,
    Reg,
    Switch,
    Symbol,
    Type,
    Vec,
)
from kaio.ir._nodes import Formal, place
from kaio.ir._queries import Index
from kaio.ir.isa import Form
from kaio.sim._analysis._flow import Flow
from kaio.sim._lowering._activation import Activation
from kaio.sim._lowering._frames import Frame
from kaio.sim._lowering._inlining import plan
from kaio.sim._lowering._passing import abi_register, is_abi_register, passing
from kaio.sim._lowering._stack import STACK_OPCODES, TOP, Stack
from kaio.sim._lowering._system import BAD_CALLEE, BAD_INDEX, SYSTEM_CALLS
from kaio.sim._lowering._writer import TEST, BodyWriter, Slot
from kaio.sim._state._layout import Place

_MOST_LOCAL_BYTES = 1 << 20
_CALLEE = Reg("the callee", Type.b64)
#: The number of the call that a subroutine must return to.
_RETURN_SITE = Reg("its return site", Type.b32)


def is_lowered(form: Form) -> bool:
    """Whether linking replaces an instruction, which then needs no handler."""
    return form.opcode in STACK_OPCODES or (form.opcode == "mov" and "vec" in form.modifiers)


def link(index: Index, kernel: Kernel, places: Mapping[str, Place]) -> tuple[Kernel, bool]:
    """Return the linked kernel, and whether it has subroutines.

    With any, its control-flow graph has paths that enter from one call and return to another.
    `places` has the addresses of the module's functions.
    """
    kinds = {each.form if type(each) is Instr else type(each) for each in kernel.body}
    plain = all(kind in (Label, Pragma) or _is_plain(kind) for kind in kinds)
    if plain and not kernel.call_params:
        return kernel, False
    return _Linker(index, kernel, places).link()


def _is_plain(kind: object) -> bool:
    return isinstance(kind, Form) and not is_lowered(kind)


class _Subroutine(NamedTuple):
    function: Function
    entry: str
    #: For each of its calls, the label to return to.
    return_labels: list[str]


class _Linker:
    def __init__(self, index: Index, kernel: Kernel, places: Mapping[str, Place]) -> None:
        self._index = index
        self._kernel = kernel
        self._places = places
        self._numbers = itertools.count()
        functions, recursive = plan(index, kernel)
        self._frames = {
            each.name: Frame(each, each.name in recursive, index.names)
            for each in index.reachable(kernel)
        }
        self._subroutines = {
            each.name: _Subroutine(each, f"entry of {each.name}", []) for each in functions
        }
        self._stack = Stack(sum(frame.nbytes for frame in self._frames.values()))
        _require_room(kernel, self._frames.values())
        #: The calls of subroutines, with their locations. Each is a placeholder label until
        #: `_with_jumps` knows which registers are live there.
        self._jumps: dict[str, tuple[_Subroutine, Loc | None]] = {}

    def link(self) -> tuple[Kernel, bool]:
        kernel, frame = self._kernel, self._frames[self._kernel.name]
        main = BodyWriter(self._numbers)
        self._expand(Activation(main, frame, {}, None))
        main = self._with_jumps(main)
        bodies = [self._with_jumps(self._subroutine(each)) for each in self._subroutines.values()]
        code = BodyWriter(self._numbers)
        code.loc, start = kernel.loc, code.new_label()
        stack = []
        if self._stack.is_used or any(each.moves_stack for each in self._frames.values()):
            self._stack.start(code)
            stack.append(self._stack.variable)
        # Subroutines go before the kernel's own code. The scheduler runs earlier code first, so
        # lanes that have returned wait for those that have not.
        code.jump(start)
        for (function, _, return_labels), body in zip(
            self._subroutines.values(), bodies, strict=True
        ):
            code.body += body.body
            code.loc = function.loc
            code.dispatch(_return_site(function), "u32", list(enumerate(return_labels)))
        code.mark(start)
        variables = [variable for each in self._frames.values() for variable in each.variables]
        # With the kernel's own local memory last, running off its end is out of bounds.
        variables.sort(key=lambda each: each.space == "local" and each.name in frame.slots)
        params = [attrs.evolve(each, name=frame.name(each.name)) for each in kernel.params]
        code.body += main.body
        flat = attrs.evolve(
            kernel, params=params, body=code.body, variables=stack + variables, call_params=()
        )
        return flat, bool(self._subroutines)

    def _expand(self, activation: Activation) -> None:
        code, frame = activation.code, activation.frame
        routine, end = frame.routine, code.new_label()
        code.loc = activation.locate(routine.loc)
        if frame.moves_stack:
            code.move(frame.floor, TOP)
        if frame.nbytes:
            self._stack.allocate(code, frame.pointer, frame.nbytes, frame.align)
        for statement in routine.body:
            if isinstance(statement, Label):
                code.mark(activation.labels[statement.name])
            elif not isinstance(statement, Pragma):
                code.loc = activation.locate(statement.loc)
                self._statement(activation, statement, end)
        code.mark(end)
        if frame.moves_stack:
            code.move(TOP, frame.floor)

    def _statement(
        self, activation: Activation, statement: Instr | Call | Switch, end: str
    ) -> None:
        code, frame = activation.code, activation.frame
        guard = frame.with_own_registers(statement.guard)
        if isinstance(statement, Instr) and not is_lowered(statement.form):
            if statement.form.opcode == "ret" and isinstance(frame.routine, Function):
                code.jump(end, guard)
            else:
                code.add(activation.form(statement), *activation.operands(statement), guard=guard)
            return
        after = code.new_label()
        if guard:
            code.jump(after, guard.reg if type(guard) is Not else Not(guard))
        if isinstance(statement, Switch):
            _switch(activation, statement)
        elif isinstance(statement, Call):
            self._call(activation, statement, after)
        elif statement.form.opcode == "mov":
            _move_vector(activation, statement)
        else:
            self._stack.lower(code, statement, activation.operands(statement), frame.floor)
        if guard or (isinstance(statement, Call) and isinstance(statement.callee, Reg)):
            code.mark(after)

    def _call(self, caller: Activation, call: Call, after: str) -> None:
        code, callees = caller.code, self._index.callees(call)
        if isinstance(call.callee, Symbol):
            return self._call_directly(caller, call, callees[0])
        pointer = caller.frame.register(call.callee)
        code.add(f"cvt.u64.u{pointer.type.bits}", _CALLEE, pointer)
        if not callees:
            return code.add(BAD_CALLEE, _CALLEE)
        by_address = {self._places[each.name].address: each for each in callees}
        cases = [(address, code.new_label()) for address in sorted(by_address)]
        code.dispatch(_CALLEE, "u64", cases)
        for address, label in cases:
            code.mark(label)
            code.add("setp.ne.u64", TEST, _CALLEE, address)
            code.add(BAD_CALLEE, _CALLEE, guard=TEST)
            self._call_directly(caller, call, by_address[address])
            code.jump(after)

    def _call_directly(self, caller: Activation, call: Call, function: Function) -> None:
        code, frame = caller.code, self._frames[function.name]
        split, formals = len(function.params), (*function.params, *function.results)
        subroutine = self._subroutines.get(function.name)
        if function.is_defined and not subroutine:
            own = [frame.register(each) if type(each) is Reg else each for each in formals]
            with passing(caller, call, own[:split], own[split:]) as slots:
                self._expand(Activation(code, frame, slots, code.loc))
        elif subroutine:
            carried: list[Formal] = [
                abi_register(function, at, each.type) if type(each) is Reg else each
                for at, each in enumerate(formals)
            ]
            with passing(caller, call, carried[:split], carried[split:]) as slots:
                for at, formal in enumerate(formals):
                    if type(formal) is not Reg:
                        code.take_address(abi_register(function, at, Type.b64), slots[formal.name])
                label = code.new_label()
                self._jumps[label] = subroutine, code.loc
                code.mark(label)
        else:
            values = [abi_register(function, at, each.type) for at, each in enumerate(formals)]
            with passing(caller, call, values[:split], values[split:]):
                code.add(SYSTEM_CALLS[function.name], *values[split:], *values[:split])
            if function.name == "__assertfail":
                code.add("trap")  # the scheduler runs lanes that will trap first

    def _subroutine(self, subroutine: _Subroutine) -> BodyWriter:
        function, code = subroutine.function, BodyWriter(self._numbers)
        frame, slots = self._frames[function.name], {}
        formals = list(enumerate((*function.params, *function.results)))
        code.loc = function.loc
        code.mark(subroutine.entry)
        code.move(frame.register(_RETURN_SITE), _return_site(function))
        for at, formal in formals:
            if type(formal) is not Reg:
                address = frame.register(Reg(formal.name, Type.b64))
                code.move(address, abi_register(function, at, Type.b64))
                slots[formal.name] = Slot(address)
            elif at < len(function.params):
                code.move(frame.register(formal), abi_register(function, at, formal.type))
        self._expand(Activation(code, frame, slots, None))
        for at, formal in formals[len(function.params) :]:
            if type(formal) is Reg:
                code.move(abi_register(function, at, formal.type), frame.register(formal))
        code.move(_return_site(function), frame.register(_RETURN_SITE))
        return code

    def _with_jumps(self, draft: BodyWriter) -> BodyWriter:
        """Replace each placeholder label by a call that saves the registers which are live."""
        if not any(type(each) is Label and each.name in self._jumps for each in draft.body):
            return draft
        flow, code = Flow(draft.body), BodyWriter(self._numbers)
        for statement in draft.body:
            if type(statement) is not Label or statement.name not in self._jumps:
                code.body.append(statement)
                continue
            (function, entry, return_labels), code.loc = self._jumps[statement.name]
            live = flow.labels[statement.name].live_in - {TOP.name}
            saved = [Reg(name, flow.types[name]) for name in live if not is_abi_register(name)]
            self._stack.push(code, saved)
            code.move(_return_site(function), Imm(len(return_labels)))
            code.jump(entry)
            return_labels.append(statement.name)
            code.body.append(statement)
            self._stack.pop(code, saved)
        return code


def _require_room(kernel: Kernel, frames: Collection[Frame]) -> None:
    local = [each for frame in frames for each in frame.variables if each.space == "local"]
    nbytes = place(local)[1] + sum(frame.nbytes for frame in frames)
    if nbytes > _MOST_LOCAL_BYTES:
        raise PtxLoadError(
            f"{kernel.loc}: {kernel.name} and its functions have {nbytes} bytes of local memory "
            f"and .param variables, and the simulator allows {_MOST_LOCAL_BYTES}"
        )


def _return_site(function: Function) -> Reg:
    return abi_register(function, -1, _RETURN_SITE.type)


def _switch(activation: Activation, switch: Switch) -> None:
    code, index = activation.code, activation.frame.with_own_registers(switch.index)
    code.add("setp.hs.u32", TEST, index, len(switch.labels))
    code.add(BAD_INDEX, index, len(switch.labels), guard=TEST)
    runs = itertools.groupby(enumerate(switch.labels), key=lambda case: case[1])
    code.dispatch(index, "u32", [(next(run)[0], activation.labels[label]) for label, run in runs])


def _move_vector(activation: Activation, instr: Instr) -> None:
    code, type_ = activation.code, instr.specs()[0].type
    results, sources = activation.operands(instr)
    assert type(results) is Vec and type(sources) is Vec
    held = [Reg(f"{type_} element {at}", type_) for at in range(len(sources.items))]
    for result, source in (
        *zip(held, sources.items, strict=True),
        *zip(results.items, held, strict=True),
    ):
        if type(result) is Reg:
            code.add(f"mov.{type_}", result, source)
