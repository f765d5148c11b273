"""Barriers, fences and warp-wide operations."""

from functools import partial

from kaio.ir.isa._needs import CLUSTERS, FERMI, SM90A_AND_BLACKWELL
from kaio.ir.isa._qualifiers import SCOPES
from kaio.ir.isa._table import Effect, Needs, Row

_sync = partial(Row, effect=Effect.SYNCHRONIZES)
_VOLTA, _AMPERE, _HOPPER = Needs(70, (6, 0)), Needs(80, (7, 0)), Needs(90, (8, 0))
_MASKED = Needs(30, (6, 0))
_warp = partial(_sync, needs=_MASKED, scope="warp")
_UNMASKED_UNTIL = 70, (6, 4)
_BARRIER, _THREADS = "barrier=u32{0..15}", f"threads=u32{{0..{2**32 - 32}/32}}"


def _barriers(opcode: str, aligned: str, needs: Needs) -> tuple[Row, ...]:
    return tuple(
        _sync(
            opcode + "{.cta}" + pattern.format(aligned=aligned),
            operands,
            needs=needs,
            extra={"cta": Needs(20, (7, 8)), "red|arrive": FERMI},
            scope="block",
            op=op,
        )
        for pattern, operands, op in (
            ("|.sync{aligned}", f"{_BARRIER} {_THREADS}?", ""),
            (".arrive|{aligned}", f"{_BARRIER} {_THREADS.replace('{0', '{32')}", ""),
            (".red|.$op{aligned}.u32", f">u32 {_BARRIER} {_THREADS}? pred", "popc"),
            (".red|.$op{aligned}.pred", f">pred {_BARRIER} {_THREADS}? pred", "and or"),
        )
    )


_cluster_barrier = partial(
    _sync,
    needs=CLUSTERS,
    extra={"release|relaxed|acquire": _HOPPER},
    scope="block",
)
_RESTRICTED = Needs(90, (8, 6))
_tensormap_fence = partial(
    _sync,
    "fence.proxy .$proxy.$order.$within",
    needs=Needs(90, (8, 3)),
    proxy="tensormap::generic",
    within=SCOPES,
)

ROWS = (
    *_barriers("bar", "", Needs()),
    *_barriers("barrier", "{.aligned}", _MASKED),
    _cluster_barrier("barrier.cluster.arrive {.$order}{.aligned}", order="release relaxed"),
    _cluster_barrier("barrier.cluster.wait {.$order}{.aligned}", order="acquire"),
    _warp("bar.warp|.sync", "mask=u32"),
    _warp("shfl.sync.$mode.$T", ">$T|p $T b32 b32 mask=u32", mode="up down bfly idx", T="b32"),
    _warp("vote.sync.$mode.$T", ">$T pred mask=u32", mode="all any uni", T="pred"),
    _warp("vote.sync.$mode.$T", ">$T pred mask=u32", mode="ballot", T="b32"),
    _warp("match.$mode.sync.$T", ">u32 $T mask=u32", needs=_VOLTA, mode="any", T="b32 b64"),
    _warp("match.$mode.sync.$T", ">_u32|p $T mask=u32", needs=_VOLTA, mode="all", T="b32 b64"),
    _warp("redux.sync.$op.$T", ">$T $T mask=u32", needs=_AMPERE, op="add min max", T="u32 s32"),
    _warp("redux.sync.$op.$T", ">u32 u32 mask=u32", needs=_AMPERE, op="and or xor", T="b32"),
    _warp(
        "redux.sync.$op{.abs}{.NaN}.$T",
        ">$T $T mask=u32",
        needs=Needs(ptx=(8, 6), only=("sm_100f",)),
        op="min max",
        T="f32",
    ),
    _warp("elect.sync", ">_b32|P mask=u32", needs=_HOPPER),
    *(
        _warp(pattern, operands, needs=Needs(sm, ptx, until=_UNMASKED_UNTIL), mode=mode, T=type_)
        for pattern, operands, sm, ptx, mode, type_ in (
            ("shfl.$mode.$T", ">$T|p $T b32 b32", 30, (3, 0), "up down bfly idx", "b32"),
            ("vote.$mode.$T", ">$T pred", 12, (1, 2), "all any uni", "pred"),
            ("vote.$mode.$T", ">$T pred", 20, (2, 0), "ballot", "b32"),
        )
    ),
    _sync("activemask.$T", ">$T", needs=Needs(30, (6, 2)), T="b32"),
    _sync("membar.$within", extra={"sys": FERMI}, within="cta gl sys"),
    _sync("membar.proxy .$proxy", needs=Needs(60, (7, 5)), proxy="alias"),
    _sync("membar.proxy .$proxy", needs=Needs(90, (9, 0)), proxy="async"),
    _sync(
        "fence{.$order}.$within",
        needs=_VOLTA,
        extra={"cluster": CLUSTERS, "acquire|release": _RESTRICTED},
        order="sc acq_rel acquire release",
        within=SCOPES,
    ),
    _sync("fence.mbarrier_init.$order.$within", needs=_HOPPER, order="release", within="cluster"),
    *(
        _sync(
            f"{name}.$order.$restrict.$within",
            needs=_RESTRICTED,
            proxy="async::generic",
            order=order,
            restrict=f"sync_restrict::shared::{reach}",
            within="cluster",
        )
        for name in ("fence", "fence.proxy .$proxy")
        for order, reach in (("acquire", "cluster"), ("release", "cta"))
    ),
    _sync("fence.proxy .$proxy", needs=Needs(70, (7, 5)), proxy="alias"),
    _sync(
        "fence.proxy .$proxy{.$space}",
        needs=_HOPPER,
        proxy="async",
        space="global shared::cta shared::cluster",
    ),
    _tensormap_fence(order="release"),
    _tensormap_fence("[] size=#u32{128}", order="acquire", variables="global shared local const"),
    _sync("griddepcontrol.$action", needs=CLUSTERS, action="launch_dependents wait"),
    _warp(
        "setmaxnreg.$action|.sync.aligned.$T",
        "count=#$T{24..256/8}",
        needs=Needs(ptx=(8, 0), only=SM90A_AND_BLACKWELL),
        action="inc dec",
        T="u32",
    ),
    _sync("nanosleep.$T", "$T", needs=Needs(70, (6, 2)), T="u32"),
    _sync("pmevent", "#u32{0..15}"),
    _sync("pmevent.mask", "#u32{0..65535}", needs=Needs(20, (3, 0))),
    _sync("brkpt", needs=Needs(11)),
)
