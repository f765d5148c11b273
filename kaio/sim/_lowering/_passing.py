"""Passes a call's arguments and results, whichever side has them in registers or in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kaio.ir import Call, Function, Imm, Reg, Sink, Symbol, Type
from kaio.ir._nodes import Formal
from kaio.sim._lowering._activation import Activation
from kaio.sim._lowering._frames import scratch_name
from kaio.sim._lowering._writer import Slot

#: The address of an unsized parameter that was given no argument. Reading it is out of bounds.
_NOWHERE = Slot(Imm(1 << 31))
_BYTE = Reg("the byte", Type.b16)


@contextmanager
def passing(
    caller: Activation, call: Call, params: Sequence[Formal], results: Sequence[Formal]
) -> Iterator[dict[str, Slot]]:
    """Fill the registers among `params`, and afterwards read those among `results`.

    Yield where the other parameters and results are.
    """
    code, own, slots = caller.code, caller.frame.with_own_registers, {}
    slots.update({each.name: _NOWHERE for each in params[len(call.arguments) :]})
    for position, (actual, formal) in enumerate(zip(call.arguments, params, strict=False)):
        if isinstance(formal, Reg):
            if isinstance(actual, Symbol):
                code.load(formal, caller.slots[actual.name].at())
            else:
                code.move(formal, own(actual))
        elif isinstance(actual, Symbol) and actual not in call.results:
            slots[formal.name] = caller.slots[actual.name]
        else:
            scratch = slots[formal.name] = caller.slots[scratch_name(position)]
            if isinstance(actual, Reg | Imm):
                code.store(scratch.at(), own(actual), formal.type)
                continue
            for offset in range(caller.frame.call_params[actual.name].nbytes):
                code.add("ld.local.b8", _BYTE, caller.slots[actual.name].at(offset))
                code.add("st.local.b8", scratch.at(offset), _BYTE)
    pairs = list(zip(call.results, results, strict=True))
    for position, (result, formal) in enumerate(pairs, len(call.arguments)):
        if not isinstance(formal, Reg):
            name = result.name if isinstance(result, Symbol) else scratch_name(position)
            slots[formal.name] = caller.slots[name]
    loc = code.loc
    yield slots
    code.loc = loc
    for result, formal in pairs:
        if isinstance(result, Sink):
            continue
        if isinstance(result, Symbol):
            if isinstance(formal, Reg):
                code.store(caller.slots[result.name].at(), formal, formal.type)
        elif isinstance(formal, Reg):
            code.move(own(result), formal)
        else:
            code.load(own(result), slots[formal.name].at())


def abi_register(function: Function, position: int, type_: Type) -> Reg:
    """Return a register that carries a value into or out of a function. Calls don't save it."""
    return Reg(f"ABI register {position} of {function.name}", type_)


def is_abi_register(name: str) -> bool:
    return name.startswith("ABI register ")
