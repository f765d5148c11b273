"""`kaio.tma`: one thread has the tensor memory accelerator (TMA) copy a whole tile."""

from collections.abc import Iterator
from typing import Any, Literal

from kaio import ir
from kaio._types._dtypes import bf16, f16, f32, i32, i64, u16, u32, u64
from kaio._types._signature import VECTOR_BYTES, TensorMapSpec
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, compute
from kaio.dsl._intrinsics._ordering import choice
from kaio.dsl._memory._access import Pointer
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._tensor_cores import _cluster as cluster
from kaio.dsl._tensor_cores._mbarrier import MBarrier, one_mbarrier
from kaio.dsl._tensor_cores._requirements import (
    flag,
    is_multiple,
    require_not,
    require_target,
    small_index,
    start_index,
    whole_number,
)
from kaio.dsl._tensor_cores._setup import setup
from kaio.dsl._tensor_cores._tile import CORE_ROWS, Tile, matrix_tile
from kaio.ir._operands import Operand

Eviction = Literal["normal", "first", "last"]

MOST_AXES, _MOST_ROWS = 5, 256
#: From this SM on, ptxas turns a load that could go to another block into a call to the driver.
#: Earlier ones keep `.shared::cluster`, since `.shared::cta` needs PTX 8.6 and so a newer driver.
_FIRST_WITHOUT_REMOTE_LOADS = 120
_INTEGERS = (i32, u32, i64, u64)
_REDUCIBLE = {"add": (f16, bf16, f32, i32, u32, u64)}
_REDUCIBLE |= dict.fromkeys(("min", "max"), (f16, bf16, *_INTEGERS))


def _require_tma() -> None:
    require_target("kaio.tma", 90, "Targets from sm_80 on have kaio.cp_async.")


def _ends(tile: Any, array: Any, at: Any) -> tuple[Tile, list[Value]]:
    """Check both ends of a copy. Return the tile, and its place in the array."""
    _require_tma()
    found = matrix_tile(tile, "the shared end of a copy")
    if id(usable(array)) not in map(id, builder().arguments):
        raise Refusal(
            f"kaio.tma copies from and to a whole array argument, and this is "
            f"{'a view or ' * hasattr(array, 'space')}{describe(array)}\n"
            "Pass the argument itself, and say where in it with the tuple of indices."
        )
    if not 2 <= array.ndim <= MOST_AXES:
        raise Refusal(f"kaio.tma takes arrays of 2 to {MOST_AXES} axes, and this has {array.ndim}")
    if array.dtype is not found.dtype:
        raise Refusal(
            f"a copy can't convert, and {array.name} is of {array.dtype} but {found.name} of "
            f"{found.dtype}"
        )
    if found.transposed:
        raise Refusal(
            f"a copy can't transpose, and this is {describe(found)}\n"
            "Copy it as it lies in the array, and use its .T afterwards."
        )
    per_panel = found.span // found.dtype.itemsize
    if (
        not is_multiple(found.column, per_panel)
        or found.columns % per_panel
        or found.rows % CORE_ROWS
    ):
        raise Refusal(
            f"a part of {found.name} that is copied must start and end at multiples of "
            f"{CORE_ROWS} rows and {per_panel} columns"
        )
    place = [typed(small_index(each), i32) for each in start_index(at, array.ndim, array.name)]
    unit = VECTOR_BYTES // array.dtype.itemsize
    if not is_multiple(place[-1], unit):
        text = f"a copy starts at a multiple of {unit} in the last axis of {array.name}, not at "
        require_not(place[-1] % unit != 0, "fault", text, place[-1])
    return found, place


def _boxes(
    tile: Tile, array: Any, place: list[Value], stores: bool, **options: bool
) -> Iterator[tuple[Pointer, ir.Addr]]:
    """Yield both ends of each box that a copy is made of."""
    wide = tile.span // tile.dtype.itemsize
    high = max(n for n in range(CORE_ROWS, _MOST_ROWS + 1, CORE_ROWS) if tile.rows % n == 0)
    spec = TensorMapSpec(array.name, array.dtype, (high, wide), stores, **options)
    address, (*outer, row, column) = setup().tensor_map(spec), place
    for i in range(0, tile.rows, high):
        for j in range(0, tile.columns, wide):
            start = ir.Vec([each.operand for each in (column + j, row + i, *outer[::-1])])
            yield tile.pointer(0, 0, i, j), ir.Addr(address.register, coordinates=start)


def _policy(evict: Any) -> tuple[str, list[Operand]]:
    """Return the ending of a mnemonic, and the operand that goes with it."""
    if choice("eviction", evict, ("normal", "first", "last")) == "normal":
        return "", []
    made = compute(u64, f"createpolicy.fractional.L2::evict_{evict}.b64")
    return ".L2::cache_hint", [made.register]


def _multicast_share(tile: Tile, place: list[Value], blocks: int, own: Value) -> Tile:
    """Return the part of a tile that this block fetches for all, and move `place` to it."""
    panels = tile.columns * tile.dtype.itemsize // tile.span
    if panels % blocks == 0:
        start = own * (columns := tile.columns // blocks)
        place[-1] += start
        return tile[:, start : start + columns]  # type: ignore[no-any-return]
    if tile.rows % (CORE_ROWS * blocks):
        raise Refusal(
            f"{tile.name} can't be shared out among {blocks} blocks: it needs a multiple of "
            f"{CORE_ROWS * blocks} rows"
        )
    start = own * (rows := tile.rows // blocks)
    place[-2] += start
    return tile[start : start + rows]  # type: ignore[no-any-return]


def load(
    tile: Tile,
    array: Any,
    at: Any,
    barrier: MBarrier,
    *,
    multicast: bool | Literal["x", "y", "z"] = False,
    evict: Eviction = "normal",
    tf32: bool = False,
) -> None:
    """Have TMA start to fill a tile from an array, with zeros outside the array.

    One thread makes the call. Wait at the mbarrier before using the tile.

    Args:
        tile: One matrix that is not transposed. A part of a tile must be whole panels, and a
            multiple of 8 rows.
        array: A whole array argument of the same type, with 2 to 5 axes.
        at: The index of the copy's first element, with an integer for each axis of the array. The
            copy spans the last two axes. The last is a multiple of 16 bytes. They may be negative.
        barrier: The mbarrier at which all of `tile.nbytes` arrive.
        multicast: If True, every block of the cluster makes the same call, and fetches a share for
            all. `"x"`, `"y"` or `"z"` shares among the blocks along that axis.
        evict: A hint for the L2 cache: `"normal"`, `"first"` or `"last"`.
        tf32: Round `f32` to the 11 bits that the tensor cores keep.

    Raises:
        CompileError: If the target is older than sm_90, or an argument is not as described.
        ArgumentError: At launch, unless the array's last axis is contiguous, and its start and
            other strides are multiples of 16 bytes.
    """
    target, place = _ends(tile, array, at)
    if flag(tf32, "tf32") and array.dtype is not f32:
        raise Refusal(f"tf32=True is for arrays of f32, and {array.name} is of {array.dtype}")
    start_load(target, array, place, barrier, multicast, evict, tf32=tf32)


def start_load(
    target: Tile,
    array: Any,
    place: list[Value],
    barrier: MBarrier,
    multicast: Any = False,
    evict: Eviction = "normal",
    **options: bool,
) -> None:
    """Emit a `load` whose ends have been checked. The `options` are those of its tensor map."""
    signal, (hint, policy) = ir.Addr(one_mbarrier(barrier).base.register), _policy(evict)
    mask: list[Operand] = []
    blocks, own, bits = cluster.receivers(usable(multicast))
    # Without the hardware for a multicast, each block fetches the whole tile for itself.
    is_local = builder().target.sm >= _FIRST_WITHOUT_REMOTE_LOADS
    setup().is_cluster_wide |= blocks > 1
    if blocks > 1 and not is_local:
        target = _multicast_share(target, place, blocks, own)
        mask.append(bits.literal if bits.is_constant else bitcast(typed(bits, u16), f16).register)
    space = "shared::cta" if is_local else "shared::cluster"
    mnemonic = (
        f"cp.async.bulk.tensor.{array.ndim}d.{space}.global.mbarrier::complete_tx::bytes"
        f"{'.multicast::cluster' * len(mask)}{hint}"
    )
    setup().fence_array(array.roots)
    for shared, box in _boxes(target, array, place, False, **options):
        builder().emit(mnemonic, shared.operand(), box, signal, *mask, *policy)


def store(
    array: Any,
    at: Any,
    tile: Tile,
    *,
    reduce: Literal["add", "min", "max"] | None = None,
    evict: Eviction = "normal",
) -> None:
    """Have TMA start to write a tile into an array, as far as the array goes.

    One thread makes the call. The tile is in use until that thread has called `wait_stores`.

    Args:
        array: A whole array argument of the same type, with 2 to 5 axes.
        at: The index of the copy's first element, with an integer for each axis of the array. The
            copy spans the last two axes. The last is a multiple of 16 bytes. None is negative.
        tile: One matrix that is not transposed. A part of a tile must be whole panels, and a
            multiple of 8 rows.
        reduce: If given, each element is combined atomically with the one there: `"add"` for `f16`,
            `bf16`, `f32`, `i32`, `u32` and `u64`; `"min"` or `"max"` for `f16`, `bf16` and integers
            of 32 and 64 bits.
        evict: A hint for the L2 cache: `"normal"`, `"first"` or `"last"`.

    Raises:
        CompileError: If the target is older than sm_90, or an argument is not as described.
        ArgumentError: At launch, unless the array's last axis is contiguous, and its start and
            other strides are multiples of 16 bytes; and unless its rows are a multiple of 16 bytes
            and no elements overlap.
    """
    source, place = _ends(tile, array, at)
    hint, policy = _policy(evict)
    opcode, operation = "cp.async", ""
    if reduce is not None:
        opcode, operation = "cp.reduce.async", f".{choice('reduction', reduce, _REDUCIBLE)}"
        if array.dtype not in _REDUCIBLE[reduce]:
            raise Refusal(
                f"reduce={reduce!r} is for {', '.join(map(str, _REDUCIBLE[reduce]))}, and "
                f"{array.name} is of {array.dtype}"
            )
    for start in place:
        require_not(start < 0, "bounds", f"a store into {array.name} can't start at ", start)
    mnemonic = f"{opcode}.bulk.tensor.{array.ndim}d.global.shared::cta{operation}.bulk_group{hint}"
    setup().fence_array(array.roots)
    for shared, box in _boxes(source, array, place, True):
        array.pointer(writing=True).emit(mnemonic, box, shared.operand(), *policy)
    builder().emit("cp.async.bulk.commit_group")


def wait_stores(pending: int = 0, *, written: bool = False) -> None:
    """Wait until this thread's stores have read their tiles.

    Args:
        pending: How many of the latest stores may still be running: a constant.
        written: Wait until they have also written their arrays.

    Raises:
        CompileError: If the target is older than sm_90.
    """
    _require_tma()
    ending = "" if flag(written, "written") else ".read"
    builder().emit(f"cp.async.bulk.wait_group{ending}", ir.Imm(whole_number(pending, "pending")))


def fence() -> None:
    """Order this thread's ordinary use of shared memory before later TMA copies and `wgmma`s.

    Each writer calls it before the barrier after which they start. So does each reader, before it
    frees a tile for `tma.load` in any other way than by a barrier or a pipeline's `release`.

    Raises:
        CompileError: If the target is older than sm_90.
    """
    _require_tma()
    builder().emit("fence.proxy.async.shared::cta")
