"""Whether calls, indexed jumps and the uses of parameters and functions are legal."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from kaio.ir._nodes import (
    Argument,
    Call,
    Formal,
    Function,
    Instr,
    Param,
    Result,
    Routine,
    Switch,
    alignment,
)
from kaio.ir._operands import Addr, Imm, Not, Reg, Sink, Symbol
from kaio.ir._queries import Index
from kaio.ir._types import Type
from kaio.ir._validation._declarations import signature_problems, storage_problems
from kaio.ir.isa import Effect, Form

#: The functions that the driver supplies, by how their names start.
_SUPPLIED = ("__cuda_syscall", "cnp", "cudaGraph")
_SUPPLIED_NAMES = ("vprintf", "vfprintf", "malloc", "free", "__assertfail", "__profile")
_NARROW = (Type.pred, Type.u8, Type.s8, Type.u16, Type.s16)


def is_supplied(name: str) -> bool:
    return name in _SUPPLIED_NAMES or name.startswith(_SUPPLIED)


def signature(function: Function) -> Hashable:
    """Return what all the declarations of a function must agree on."""
    return tuple(
        tuple(
            (item.type, item.count, alignment(item)) if isinstance(item, Param) else item.type
            for item in items
        )
        for items in (function.params, function.results)
    )


def function_problems(index: Index, function: Function) -> Iterator[str]:
    yield from signature_problems(function)
    if function.linkage == "common":
        yield "a function can't have common linkage"
    if function.body and not function.is_defined:
        yield "a function that is extern or an alias can't have a body"
    if function.alias_of is not None:
        original = index.original(function.name)
        if original is None or not original.is_defined or original.linkage == "weak":
            yield f"an alias must name a function that is defined and not weak: {function.alias_of}"
        elif signature(original) != signature(function):
            yield f"an alias must have the same parameters and results as {original.name}"


def undefined(index: Index, name: str) -> str | None:
    """Return a message if `name` is a function that neither the module nor the driver defines."""
    function = index.original(name)
    if function and not function.is_defined and not is_supplied(function.name):
        return f"{name} is extern, and neither this module nor the driver defines it"
    return None


class CallChecker:
    """Checks the statements of one kernel or function."""

    def __init__(self, index: Index, routine: Routine, symbols: Mapping[str, str]) -> None:
        self._index = index
        self._in_kernel = not isinstance(routine, Function)
        self._symbols = symbols
        self._outputs = {result.name for result in getattr(routine, "results", ())}
        self._call_params = {param.name: param for param in routine.call_params}
        #: Many statements may share one long list of labels or functions, so each list is checked
        #: once. These two caches are keyed by the list's id.
        self._checked_labels: set[int] = set()
        self._distinct: dict[int, list[Function]] = {}

    def instruction(self, instr: Instr) -> Iterator[str]:
        form = instr.form
        if form.opcode == "stackrestore" and any(type(each) is Imm for each in instr.operands):
            yield f"{form.mnemonic} takes a register that stacksave wrote"
        for operand in instr.operands:
            symbol = operand.base if type(operand) is Addr else operand
            if type(symbol) is not Symbol:
                if self._in_kernel and symbol is not operand and _is_for_calls(form):
                    yield f"{form.mnemonic} in a kernel must name a .param variable"
                continue
            name, kind = symbol.name, self._symbols.get(symbol.name)
            if kind == "function":
                if form.opcode != "mov" or symbol is not operand or symbol.offset:
                    yield f"{form.mnemonic} can't use the function {name} in this way"
                if problem := undefined(self._index, name):
                    yield problem
            elif kind != "param":
                continue
            elif symbol is operand:
                if name in self._call_params:
                    yield f"{form.mnemonic} can't take the address of {name}, which is for a call"
            elif form.space is None:
                yield f"{form.mnemonic} has a generic address, and {name} is in param memory"
            elif name in self._call_params:
                if instr.guard:
                    yield f"{form.mnemonic} of {name} can't have a guard, as it is for a call"
            elif self._in_kernel and form.modifiers.get("space") == "param::func":
                yield f"{form.mnemonic} can't name {name}, which is a kernel's parameter"
            elif name in self._outputs:
                if Effect.READS in form.effect:
                    yield f"{form.mnemonic} can't read the result {name}"
            elif not form.removable and Effect.WRITES in form.effect:
                yield f"{form.mnemonic} can't write to the parameter {name}"

    def switch(self, switch: Switch) -> Iterator[str]:
        yield from _guard_problems(switch)
        if not _fits(switch.index, Type.u32):
            yield "the index of brx.idx must be u32"
        if not switch.labels:
            yield "brx.idx has no labels"
        if id(switch.labels) not in self._checked_labels:
            self._checked_labels.add(id(switch.labels))
            for label in switch.labels:
                if self._symbols.get(label) != "label":
                    yield f"brx.idx jumps to {label}, a label that is not defined"

    def call(self, call: Call) -> Iterator[str]:
        yield from _guard_problems(call)
        callee, candidates = call.callee, call.candidates
        if isinstance(callee, Reg):
            if not (_fits(callee, Type.u32) or _fits(callee, Type.u64)) or not candidates:
                yield "an indirect call needs an integer address, and a prototype or a list"
        elif candidates is not None or callee.offset:
            yield "a direct call takes only the name of a function"
        if isinstance(candidates, Function):
            yield from signature_problems(candidates)
            for item in (*candidates.params, *candidates.results):
                yield from storage_problems(item) if isinstance(item, Param) else ()
            yield from self._matches(call, candidates)
            return
        functions = self._distinct.get(id(candidates))
        if functions is None:
            names = candidates or ((callee.name,) if isinstance(callee, Symbol) else ())
            for name in names:
                if name not in self._index.functions or self._symbols[name] != "function":
                    yield f"call names {name}, which is not a declared device function"
                elif problem := undefined(self._index, name):
                    yield problem
            known = filter(None, map(self._index.functions.get, names))
            functions = list({signature(each): each for each in known}.values())
            if candidates:
                self._distinct[id(candidates)] = functions
        for function in functions:
            if problems := list(self._matches(call, function)):
                yield from problems
                break

    def _matches(self, call: Call, function: Function) -> Iterator[str]:
        name = "the prototype" if function.name == "_" else function.name
        params = function.params
        if len(call.arguments) == len(params) - 1 and getattr(params[-1], "count", None) == 0:
            params = params[:-1]
        sides: tuple[tuple[str, Sequence[Argument | Result], Sequence[Formal]], ...]
        sides = ("argument", call.arguments, params), ("result", call.results, function.results)
        for what, actuals, formals in sides:
            if len(actuals) != len(formals):
                yield f"{name} has {len(formals)} {what}s, and this call has {len(actuals)}"
                continue
            for position, (actual, formal) in enumerate(zip(actuals, formals, strict=True), 1):
                if type(actual) is (Imm if what == "result" else Sink):
                    problem: str | None = "must be a register or a .param variable"
                elif formal.type in _NARROW and getattr(formal, "count", None) is None:
                    problem = f"is {formal.type}, which no function can be called with"
                else:
                    problem = self._mismatch(actual, formal)
                if problem:
                    yield f"{what} {position} of {name} {problem}"

    def _mismatch(self, actual: Argument | Result, formal: Formal) -> str | None:
        wanted = formal if isinstance(formal, Param) else Param(formal.name, formal.type)
        if isinstance(actual, Sink):
            return None
        if isinstance(actual, Imm):
            fits = wanted.count is None and _fits(actual, wanted.type)
            return None if fits else f"must be {_describe(wanted)}, not this literal"
        if isinstance(actual, Reg):
            given = Param(actual.name, actual.type)
        elif isinstance(actual, Symbol) and actual.name in self._call_params and not actual.offset:
            given = self._call_params[actual.name]
        else:
            return "must be a register, a literal or a .param variable that the caller declares"
        if wanted.count is None or given.count is None:
            fits = wanted.count == given.count and wanted.type.accepts(given.type)
        else:
            bits = "bits" in (wanted.type.kind, given.type.kind)
            fits = wanted.nbytes in (0, given.nbytes) and (bits or wanted.type.accepts(given.type))
        if fits and alignment(wanted) == alignment(given):
            return None
        return f"must be {_describe(wanted)}, not {_describe(given)}"


def _is_for_calls(form: Form) -> bool:
    """Whether an instruction can only be about the `.param` variables of a call."""
    stores = form.space == "param" and Effect.WRITES in form.effect
    return stores or form.modifiers.get("space") == "param::func"


def _describe(param: Param) -> str:
    size = "" if param.count is None else f"[{param.count or ''}]"
    return f"{param.type}{size}" + (f" aligned to {param.align}" if param.align else "")


def _fits(operand: object, type_: Type) -> bool:
    if type(operand) is Reg:
        return type_.accepts(operand.type)
    if type(operand) is not Imm:
        return False
    if operand.type.is_integer:
        return type_.is_integer and -(2**63) <= operand.bits < 2**64
    return type_.kind in ("bits", "float")


def _guard_problems(statement: Call | Switch) -> Iterator[str]:
    guard = statement.guard.reg if type(statement.guard) is Not else statement.guard
    if guard is not None and (type(guard) is not Reg or guard.type is not Type.pred):
        yield "a guard must be a pred register"
