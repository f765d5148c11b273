"""The addresses of functions, and the initial values that are addresses."""

import itertools
from collections.abc import Mapping

from kaio.ir import Variable
from kaio.ir._queries import Index, routines
from kaio.sim._state._layout import Place

# A function's address fits in 32 bits and is in no allocation. Modules don't share any, so that a
# pointer from another one is refused.
_FIRST, _STEP, _COUNT = 1 << 28, 16, 1 << 27
_numbers = itertools.count()


def function_addresses(index: Index) -> dict[str, Place]:
    places = {
        routine.name: Place("function", _FIRST + next(_numbers) % _COUNT * _STEP)
        for routine in routines(index.module)
    }
    originals = {name: index.original(name) for name in index.functions}
    return places | {name: places[each.name] for name, each in originals.items() if each}


def initial_bytes(variable: Variable, places: Mapping[str, Place], constants: int) -> bytearray:
    """`constants` is the generic address of const memory."""
    data, width = bytearray(variable.initial or b""), variable.type.bits // 8
    for each in variable.relocations:
        space, address = places[each.symbol.name]
        address += each.symbol.offset + constants * (each.generic and space == "const")
        value = address % (1 << 8 * width) if each.byte is None else address >> 8 * each.byte & 255
        data[each.index * width : (each.index + 1) * width] = value.to_bytes(width, "little")
    return data
