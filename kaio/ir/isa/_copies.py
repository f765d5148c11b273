"""Asynchronous copies: `cp.async`, TMA's bulk copies, and the tensor maps that those use."""

from functools import partial

from kaio.ir.isa._needs import SM90A_AND_BLACKWELL
from kaio.ir.isa._qualifiers import COMPLETE_TX, HINT, NEEDS, OWN_SHARED, PREFETCH, SCOPES, policy
from kaio.ir.isa._table import Effect, Modifiers, Needs, Row

_SYNC = Effect.SYNCHRONIZES
_COPIES = Effect.READS | Effect.WRITES
_AMPERE, _HOPPER = Needs(80, (7, 0)), Needs(90, (8, 0))
_INTO_OWN_BLOCK = Needs(90, (8, 6))


def _small_copy(modifiers: Modifiers) -> str:
    sizes = "4,8,16" if modifiers["cache"] == "ca" else "16"
    return " / ".join(
        f"dst=[$dst] src=[$src] size=#u32{{{sizes}}} {extent}{policy(modifiers)}"
        for extent in ("", "src_size=u32{0..16}", "ignore_src=pred")
    )


def _bulk_operands(modifiers: Modifiers) -> str:
    """Return the operands of a bulk copy, reduction or prefetch, which all use one order."""
    rank = int(modifiers.get("dim", "0d")[0])
    operands = [
        f"map=[,{rank}]" if rank and modifiers[end] == "global" else f"{end}=[${end}]"
        for end in ("dst", "src")
        if end in modifiers
    ]
    if not rank:
        operands.append(f"size=u32{{0..{2**20 - 16}/16}}")
    if modifiers.get("completion") == COMPLETE_TX:
        operands.append("mbar=[$dst]")
    if modifiers.get("mode") == "im2col":
        operands.append(f"offsets=u16*{rank - 2}")
    if "multicast" in modifiers:
        operands.append("blocks=u16")
    return " ".join(operands) + policy(modifiers)


def _reject_flat_im2col(modifiers: Modifiers) -> str | None:
    if "im2col" in modifiers.get("mode", "") and modifiers["dim"] in ("1d", "2d"):
        return "im2col needs at least three dimensions"
    return None


_bulk = partial(
    Row,
    operands=_bulk_operands,
    needs=_HOPPER,
    effect=_COPIES,
    reject=_reject_flat_im2col,
    variables="global",
    dim="1d 2d 3d 4d 5d",
    hint=HINT,
    multicast="multicast::cluster",
    level="L2",
)
_inward = partial(
    _bulk, dst="shared::cluster", src="global", completion=COMPLETE_TX, mode="tile im2col"
)
_outward = partial(
    _bulk, dst="global", src="shared::cta", completion="bulk_group", mode="tile im2col_no_offs"
)
_BULK = "cp.async.bulk .$dst.$src.$completion"
_TENSOR = "cp.async.bulk.tensor .$dim.$dst.$src{.$mode}.$completion"
_REDUCTIONS = (
    (".$op", "and or xor", "b32 b64"),
    (".$op", "add", "u32 s32 u64 f32 f64"),
    (".$op", "inc dec", "u32"),
    (".$op", "min max", "u32 s32 u64 s64 f16 bf16"),
    (".$op.noftz", "add", "f16 bf16"),
)
_MULTIMEM = Needs(90, (9, 1))


def _replacement(field: str, type_: str, operands: str) -> Row:
    return Row(
        "tensormap.replace .$mode.$field{.$space}.b1024.$T",
        f"[] {operands}",
        needs=Needs(ptx=(8, 3), only=SM90A_AND_BLACKWELL),
        effect=Effect.WRITES,
        mode="tile",
        field=field,
        space="global shared::cta",
        T=type_,
    )


ROWS = (
    Row(
        "cp.async .$cache.$dst.$src{.$hint}{.$prefetch}",
        _small_copy,
        needs=_AMPERE,
        extra={**NEEDS, "shared::cta": _AMPERE, "ignore_src": Needs(80, (7, 5))},
        effect=_COPIES,
        cache="ca cg",
        dst=OWN_SHARED,
        src="global",
        hint=HINT,
        prefetch=PREFETCH,
    ),
    Row("cp.async.commit_group ", needs=_AMPERE, effect=_SYNC),
    Row("cp.async.wait_group ", "pending=#u32", needs=_AMPERE, effect=_SYNC),
    Row("cp.async.wait_all ", needs=_AMPERE, effect=_SYNC),
    _inward(_BULK + "{.$multicast}{.$hint}"),
    _inward(_BULK + "{.$hint}", needs=_INTO_OWN_BLOCK, dst="shared::cta"),
    _inward(_BULK, src="shared::cta"),
    _outward(_BULK + "{.$hint}"),
    _inward(_TENSOR + "{.$multicast}{.$hint}"),
    _inward(_TENSOR + "{.$hint}", needs=_INTO_OWN_BLOCK, dst="shared::cta"),
    _outward(_TENSOR + "{.$hint}"),
    *(
        _inward("cp.reduce.async.bulk .$dst.$src.$completion.$op.$T", src="shared::cta", op=op, T=T)
        for op, T in (
            ("and or xor", "b32"),
            ("add", "u32 s32 u64"),
            ("inc dec", "u32"),
            ("min max", "u32 s32"),
        )
    ),
    *(
        _outward(f"cp.reduce.async.bulk .$dst.$src.$completion{{.$hint}}{how}.$T", op=op, T=types)
        for how, op, types in _REDUCTIONS
    ),
    _outward(
        "cp.reduce.async.bulk.tensor .$dim.$dst.$src.$op{.$mode}.$completion{.$hint}",
        op="add min max inc dec and or xor",
    ),
    _inward("cp.async.bulk.prefetch .$level.$src{.$hint}", effect=_SYNC),
    _inward("cp.async.bulk.prefetch.tensor .$dim.$level.$src{.$mode}{.$hint}", effect=_SYNC),
    Row("cp.async.bulk.commit_group ", needs=_HOPPER, effect=_SYNC),
    Row("cp.async.bulk.wait_group {.read}", "pending=#u32", needs=_HOPPER, effect=_SYNC),
    _outward(f"multimem.{_BULK}", needs=_MULTIMEM),
    *(
        _outward(
            f"multimem.cp.reduce.async.bulk .$dst.$src.$completion{how}.$T",
            needs=_MULTIMEM,
            op=op,
            T=types,
        )
        for how, op, types in _REDUCTIONS
    ),
    _replacement("global_address", "b64", "value=$T"),
    _replacement("rank", "b32", "value=$T{0..4}"),
    _replacement("box_dim global_dim element_stride", "b32", "axis=#u32{0..4} value=u32"),
    _replacement("global_stride", "b64", "axis=#u32{0..4} value=$T"),
    _replacement("elemtype", "b32", "value=#$T{0..12}"),
    _replacement("interleave_layout", "b32", "value=#$T{0..2}"),
    _replacement("swizzle_mode", "b32", "value=#$T{0..3}"),
    _replacement("fill_mode", "b32", "value=#$T{0,1}"),
    Row(
        "tensormap.cp_fenceproxy .$dst.$src.$proxy.$order.$within.sync.aligned",
        "dst=[$dst] src=[$src] size=#u32{128}",
        needs=Needs(90, (8, 3)),
        effect=_COPIES | _SYNC,
        scope="warp",
        dst="global",
        src="shared::cta",
        proxy="tensormap::generic",
        order="release",
        within=SCOPES,
    ),
)
