"""The 64-bit matrix descriptors, through which `wgmma` reads an operand in shared memory."""

from kaio import ir
from kaio._types._dtypes import u32, u64
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, compute
from kaio.dsl._scalar._promote import typed
from kaio.dsl._tensor_cores._operands import STEP_BYTES
from kaio.dsl._tensor_cores._requirements import is_multiple
from kaio.dsl._tensor_cores._tile import CORE_ROWS, Tile

_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
#: In a cluster, an address has its block's rank above these bits.
_OWN_ADDRESS = 0x3FFFF


def check_operand(tile: Tile, name: str, width: int) -> None:
    """`tile` has K as its last axis, and an instruction takes `width` of its other."""
    per_panel = tile.span // tile.dtype.itemsize
    if not tile.transposed:
        unit = STEP_BYTES // tile.dtype.itemsize
    elif tile.dtype.itemsize != 2:
        turned = "a tile" if name == "a" else "the .T of a tile"
        raise Refusal(
            f"wgmma transposes only 16-bit operands, and {tile.name} is of {tile.dtype}\n"
            f"Operand {name} must be {turned} whose rows run along K."
        )
    elif isinstance(tile.column, int) and tile.column % per_panel + width <= per_panel:
        return
    else:
        unit = per_panel
    if not is_multiple(tile.column, unit):
        raise Refusal(
            f"as operand {name}, this part of {tile.name} must start at a multiple of {unit}"
        )


def descriptor(tile: Tile, outer: int, inner: int) -> Value:
    """Return the descriptor of the operand that starts at `tile[outer, inner]`."""
    rows, columns = (inner, outer) if tile.transposed else (outer, inner)
    start = tile.pointer(0, 0, rows, columns)
    # All three are in units of 16 bytes. The first step matters only across panels of M or N.
    leading, stride = tile.panel_bytes >> 4 if tile.transposed else 1, CORE_ROWS * tile.span >> 4
    low = ((typed(start.base, u32) & _OWN_ADDRESS) >> 4) + ((leading << 16) + (start.offset >> 4))
    high = _SWIZZLE_MODES[tile.span] << 30 | stride
    return compute(u64, "mov.b64", ir.Vec([low.register, ir.Imm(high)]))
