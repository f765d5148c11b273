"""mbarriers, and the asynchronous stores that signal them."""

from functools import partial

from kaio.ir.isa._needs import CLUSTERS
from kaio.ir.isa._qualifiers import (
    COMPLETE_TX,
    NEEDS,
    OWN_SHARED,
    SHARED,
    reject_half_an_ordering,
    vector,
)
from kaio.ir.isa._table import Effect, Modifiers, Needs, Row

_SYNC = Effect.SYNCHRONIZES
_AMPERE, _HOPPER = Needs(80, (7, 0)), Needs(90, (8, 0))
_EXTRA = {
    **NEEDS,
    "release|acquire": Needs(80, (8, 0)),
    "shared::cluster": _HOPPER,
    "relaxed": Needs(90, (8, 6)),
    "parity": Needs(80, (7, 1)),
    "_": Needs(80, (7, 1)),
}
_ORDERED = "{.$order}{.$within}{.$space}.$T"
_MOST = 2**20 - 1

_mbarrier = partial(
    Row,
    needs=_AMPERE,
    extra=_EXTRA,
    effect=Effect.READS | Effect.WRITES | _SYNC,
    reject=reject_half_an_ordering,
    variables="shared",
    within="cta cluster",
    space=OWN_SHARED,
    T="b64",
)
_wait = partial(_mbarrier, effect=Effect.READS | _SYNC, order="acquire relaxed")


def _arrivals(opcode: str) -> tuple[Row, ...]:
    def arrival(suffix: str, last: str) -> partial[Row]:
        def operands(modifiers: Modifiers) -> str:
            state = "_" if modifiers.get("space") == "shared::cluster" else ">_u64"
            return f"{state} mbar=[] {last}"

        pattern = f"{opcode}{suffix} {_ORDERED}"
        return partial(_mbarrier, pattern, operands, order="release relaxed", space=SHARED)

    count = f"count=u32{{1..{_MOST}}}"
    return (
        arrival("", f"{count}?")(extra={**_EXTRA, "count": CLUSTERS}),
        arrival(".expect_tx", "bytes=u32")(needs=_HOPPER),
        arrival(".noComplete", count)(order="release", within="cta", space=OWN_SHARED),
    )


_signalling = partial(
    Row,
    operands=lambda m: f"[] value=$T{vector(m)} mbar=[]",
    needs=Needs(90, (8, 1)),
    effect=Effect.WRITES | _SYNC,
    within="cluster",
    space="shared::cluster",
    completion=COMPLETE_TX,
)

ROWS = (
    _mbarrier(
        "mbarrier.init {.$space}.$T",
        f"mbar=[] count=u32{{1..{_MOST}}}",
        effect=Effect.WRITES | _SYNC,
    ),
    _mbarrier("mbarrier.inval {.$space}.$T", "mbar=[]", effect=Effect.WRITES | _SYNC),
    *(
        _mbarrier(
            f"mbarrier.{action} {_ORDERED}",
            "mbar=[] bytes=u32",
            needs=_HOPPER,
            extra=None,
            order="relaxed",
            space=SHARED,
        )
        for action in ("expect_tx", "complete_tx")
    ),
    *_arrivals("mbarrier.arrive"),
    *_arrivals("mbarrier.arrive_drop"),
    _wait(f"mbarrier.test_wait {_ORDERED}", ">pred mbar=[] state=u64"),
    _wait(f"mbarrier.test_wait .parity|{_ORDERED}", ">pred mbar=[] phase=u32{0,1}"),
    _wait(f"mbarrier.try_wait {_ORDERED}", ">pred mbar=[] state=u64 time=u32?", needs=CLUSTERS),
    _wait(
        f"mbarrier.try_wait .parity|{_ORDERED}",
        ">pred mbar=[] phase=u32{0,1} time=u32?",
        needs=CLUSTERS,
    ),
    _mbarrier("mbarrier.pending_count .$T", ">u32 state=u64", effect=Effect.NONE),
    _mbarrier(
        "cp.async.mbarrier.arrive {.noinc}{.$space}.$T", "mbar=[]", variables="global shared local"
    ),
    *(
        _signalling(f"st.async {scope}{{.$space}}.$completion{{.$vec}}.$T", vec=vec, T=types)
        for scope in ("{.weak}", ".$within")
        for vec, types in (("v2 v4", "b32 u32 s32 f32"), ("v2", "b64 u64 s64 f64"))
    ),
    *(
        _signalling(
            "red.async .$order.$within{.$space}.$completion.$op.$T",
            effect=Effect.READS | Effect.WRITES | _SYNC,
            order="relaxed",
            op=op,
            T=types,
        )
        for op, types in (
            ("inc dec", "u32"),
            ("min max", "u32 s32"),
            ("and or xor", "b32"),
            ("add", "u32 s32 u64"),
        )
    ),
)
