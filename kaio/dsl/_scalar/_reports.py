"""The code through which a kernel prints and reports faults, into `kaio._types._signature.Log`."""

from typing import Any, Literal, NamedTuple, NoReturn

from kaio import ir
from kaio._types._dtypes import u32, u64
from kaio._types._signature import Field, Log, Site
from kaio.dsl._core._builder import Builder, builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, compute, emit_into, fresh
from kaio.dsl._scalar._casts import UNSIGNED_OF_SIZE, bitcast, cast_to


class Shown(NamedTuple):
    """A run-time value in a message, with how to format it."""

    value: Value
    conversion: Literal["", "s", "r", "a"] = ""
    format_spec: str = ""


Part = str | Value | Shown


def hidden_pointer(name: str) -> Value:
    """Return a global address that the launcher passes after the kernel's own parameters."""
    code = builder()

    def load() -> Value:
        code.hidden_params[name] = param = ir.Param(code.name(f"kaio_{name}"), "u64")
        reg = ir.Reg(f"%kaio_{name}", "b64")
        code.emit("ld.param.u64", reg, ir.Addr(ir.Symbol(param.name)))
        return Value(u64, reg, code.entry)

    return code.once(("hidden", name), load)


def _log() -> Value:
    """Return the log's address, or 0."""
    given = hidden_pointer("log")
    return compute(u64, "and.b64", given, ir.Imm(~Log.TRAPS))


def _site(kind: Any, parts: tuple[Part, ...]) -> tuple[int, list[Value]]:
    """Register a message. Return its number in the log, and its values as 64 bits each."""
    code, template, values = builder(), list[str | Field](), []
    for part in parts:
        if isinstance(part, str):
            template.append(part)
            continue
        value, conversion, spec = part if isinstance(part, Shown) else Shown(part)
        template.append(Field(value.dtype, conversion, spec))
        if value.dtype.is_float:
            value = bitcast(value, UNSIGNED_OF_SIZE[value.dtype.itemsize])
        values.append(cast_to(value, u64))
    site = Site(kind, code.loc(), tuple(template))
    return 1 + code.sites.setdefault(site, len(code.sites)), values


def _fault_register(position: int) -> ir.Reg:
    return ir.Reg(f"%kaio_value{position}", "b64")


#: The number of the fault for which this thread is leaving.
FAULT_SITE = ir.Reg("%kaio_site", "b32")


def fail(kind: Literal["fault", "bounds"], *parts: Part) -> None:
    """Report a fault and end the thread."""
    code = builder()
    site, values = _site(kind, parts)
    if len(values) > Log.MAX_FAULT_VALUES:
        raise Refusal(f"a message can show at most {Log.MAX_FAULT_VALUES} run-time values")
    code.emit("mov.b32", FAULT_SITE, ir.Imm(site))
    for position, value in enumerate(values):
        code.emit("mov.b64", _fault_register(position), value.operand)
    code.emit("bra", ir.Symbol(f"$report{len(values)}"))


def check(failed: Value, kind: Literal["fault", "bounds"], *parts: Part) -> None:
    """In a checked kernel, report a fault where `failed` is true."""
    if builder().options.checked:
        fail_if(failed, kind, *parts)


def fail_if(failed: Value, kind: Literal["fault", "bounds"], *parts: Part) -> None:
    code = builder()
    if failed.const is False:
        return
    label = code.label("fault")
    code.emit("bra", label, guard=failed.register)
    with code.writing_to(code.cold):
        code.place(label)
        fail(kind, *parts)


def print_parts(*parts: Part) -> None:
    """Append a record to the log, if there is one with room."""
    if builder().options.gradient:  # the forward launch has printed
        return
    code, log = builder(), _log()
    done = code.label("printed")
    code.emit("bra", done, guard=(log == 0).register)
    with code.writing_to(code.body):
        site, values = _site("print", parts)
        size = 8 * (1 + len(values))
        start = emit_into(fresh(u64), "atom.global.add.u64", ir.Addr(log.register, Log.USED), size)
        room = emit_into(fresh(u64), "ld.global.u64", ir.Addr(log.register, Log.CAPACITY))
        code.emit("bra", done, guard=(start + size > room).register)
        record = (log + start).register
        for position, operand in enumerate((ir.Imm(site), *(value.operand for value in values))):
            code.emit("st.global.u64", ir.Addr(record, Log.RECORDS + 8 * position), operand)
    code.place(done)


def emit_fault_handlers(code: Builder) -> None:
    """Emit what `fail` jumps to. Only the first thread to get there writes the log."""
    code.computed.clear()  # a fault may come before any of the body's results
    faults = [site for site in code.sites if site.kind != "print"]
    for count in sorted({sum(isinstance(part, Field) for part in site.parts) for site in faults}):
        given = hidden_pointer("log")
        with code.writing_to(code.cold, code.entry):
            code.place(ir.Symbol(f"$report{count}"))
            log = _log()
            code.emit("trap", guard=(log == 0).register)
            slot = ir.Addr(log.register, Log.FAULT_SITE)
            earlier = emit_into(fresh(u32), "atom.global.cas.b32", slot, 0, FAULT_SITE)
            code.emit("exit", guard=(earlier != 0).register)
            names = [f"%{name}.{axis}" for name in ("ctaid", "tid") for axis in "xyz"]
            for position, name in enumerate(names):
                slot = ir.Addr(log.register, Log.FAULT_THREAD + 4 * position)
                code.emit("st.global.u32", slot, compute(u32, "mov.u32", ir.Special(name)).register)
            for position in range(count):
                slot = ir.Addr(log.register, Log.FAULT_VALUES + 8 * position)
                code.emit("st.global.u64", slot, _fault_register(position))
            code.emit("membar.sys")
            code.emit("trap", guard=(given != log).register)
            code.emit("exit")


class Text:
    """A string with run-time values in it. It can be joined to others, and printed."""

    __slots__ = ("parts",)

    def __init__(self, *parts: Part) -> None:
        self.parts = parts

    def __add__(self, other: Any) -> "Text":
        if not isinstance(other, str | Text):
            return NotImplemented
        return Text(*self.parts, *(other.parts if isinstance(other, Text) else (other,)))

    def __radd__(self, other: Any) -> "Text":
        return Text(other, *self.parts) if isinstance(other, str) else NotImplemented

    def _refuse(self, *_: Any) -> NoReturn:
        raise Refusal(
            "this string has run-time values in it, so it can only be joined with +, printed, or "
            "be the message of an assert"
        )

    __bool__ = __len__ = __iter__ = __getitem__ = __getattr__ = __format__ = _refuse
    __str__ = __repr__ = __eq__ = __ne__ = __hash__ = _refuse
