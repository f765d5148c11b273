"""`ldmatrix`, `stmatrix` and `movmatrix`, and a warpgroup's `wgmma`."""

from functools import partial

from kaio.ir.isa._mma import fragment_register
from kaio.ir.isa._qualifiers import NEEDS, OWN_SHARED
from kaio.ir.isa._table import Effect, Modifiers, Needs, Row

_SYNC = Effect.SYNCHRONIZES
_FP8 = "e4m3 e5m2"
_fragments = partial(
    Row, extra=NEEDS, scope="warp", shape="m8n8", num="x1 x2 x4", space=OWN_SHARED, T="b16"
)
_FRAGMENTS = ".sync.aligned.$shape.$num{.trans}{.$space}.$T"
_warpgroup = partial(Row, needs=Needs(ptx=(8, 0), only=("sm_90a",)), effect=_SYNC, scope="warp")


def _product_operands(modifiers: Modifiers) -> str:
    """A is either in shared memory, given by a descriptor, or in registers and not transposable."""
    columns = int(modifiers["shape"].removeprefix("m64n").partition("k")[0])
    sums = f"f16x2*{columns // 4}" if modifiers["D"] == "f16" else f"$D*{columns // 2}"
    rest = "b_desc=u64 scale_d=pred{0,1}"
    if modifiers["D"] != "s32":
        rest += " scale_a=#s32{-1,1} scale_b=#s32{-1,1}"
    trans_a = trans_b = ""
    if modifiers["A"] in ("f16", "bf16"):
        trans_a, trans_b = "trans_a=#s32{0,1}", "trans_b=#s32{0,1}"
    element = modifiers["A"]
    held = f"{element}x4" if element in _FP8.split() else fragment_register(element)
    ways = f"a_desc=u64 {rest} {trans_a}", f"a=^{held}*4 {rest}"
    return " / ".join(f"d=<>{sums} {way} {trans_b}" for way in ways)


def _product(depth: int, inputs: str, sums: str, flags: str = "") -> Row:
    widths = [n for n in range(8, 257, 8) if sums != "s32" or n < 32 or n % 16 == 0]
    return _warpgroup(
        f"wgmma.mma_async .sync{{.aligned}}.$shape.$D.$A.$B{flags}",
        _product_operands,
        extra={"s8 u8": Needs(ptx=(8, 4))},
        effect=Effect.READS | _SYNC,
        feature="wgmma.mma_async",
        shape=" ".join(f"m64n{n}k{depth}" for n in widths),
        D=sums,
        A=inputs,
        B=inputs,
        combine="and",
    )


ROWS = (
    _fragments(
        f"ldmatrix{_FRAGMENTS}",
        lambda m: f">b32*{m['num'][1]} []",
        needs=Needs(75, (6, 5)),
        effect=Effect.READS | _SYNC,
    ),
    _fragments(
        f"stmatrix{_FRAGMENTS}",
        lambda m: f"[] value=^b32*{m['num'][1]}",
        needs=Needs(90, (7, 8)),
        effect=Effect.WRITES | _SYNC,
    ),
    _fragments(
        "movmatrix.sync.aligned.$shape.trans.$T", ">b32 ^b32", needs=Needs(75, (7, 8)), effect=_SYNC
    ),
    _product(16, "f16", "f16 f32"),
    _product(16, "bf16", "f32"),
    _product(8, "tf32", "f32"),
    _product(32, _FP8, "f16 f32"),
    _product(32, "s8 u8", "s32", "{.satfinite}"),
    _product(256, "b1", "s32", ".$combine.popc"),
    _warpgroup("wgmma.fence .sync{.aligned}"),
    _warpgroup("wgmma.commit_group .sync{.aligned}"),
    _warpgroup("wgmma.wait_group .sync{.aligned}", f"pending=#u32{{0..{2**31 - 1}}}"),
)
