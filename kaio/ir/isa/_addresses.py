"""Conversions and queries of addresses, prefetches and cache policies."""

from collections.abc import Sequence
from functools import partial

from kaio.ir._operands import Imm, Operand
from kaio.ir.isa._needs import CLUSTERS, FERMI
from kaio.ir.isa._qualifiers import NEEDS, SHARED
from kaio.ir.isa._table import Effect, Modifiers, Needs, Row


def _reject_fraction(_: Modifiers, operands: Sequence[Operand]) -> str | None:
    fraction = operands[-1]
    if type(fraction) is not Imm:
        return None
    # Positive floats compare as their bits do.
    one = Imm.f32(1) if fraction.type == "f32" else Imm.f64(1)
    return None if 0 < fraction.bits <= one.bits else "needs a fraction above 0, and at most 1"


_window = partial(
    Row,
    needs=FERMI,
    extra={**NEEDS, "const": Needs(20, (3, 1)), "param": Needs(70, (7, 7))}
    | {"param::entry": Needs(70, (8, 3))},
    space=f"const global local {SHARED} param param::entry",
    T="u64",
)
_in_cluster = partial(Row, needs=CLUSTERS, space="shared::cluster", T="u32 u64")
# A prefetch changes no memory. The effect only keeps dead-code removal from deleting it.
_cache_hint = partial(Row, operands="[]", needs=FERMI, effect=Effect.SYNCHRONIZES)
_AMPERE = Needs(80, (7, 4))
_policy = partial(
    Row,
    needs=_AMPERE,
    primary="L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged",
    secondary="L2::evict_first L2::evict_unchanged",
    space="global",
    T="b64",
)

ROWS = (
    _window("cvta.$space.$T", ">$T &$T"),
    _window("cvta.to|.$space.$T", ">$T $T"),
    _window("isspacep.$space", ">pred u64 / >pred u32"),
    _in_cluster("mapa{.$space}.$T", lambda m: f">$T {'&' * ('space' in m)}$T rank=u32"),
    _in_cluster("getctarank{.$space}.$T", lambda m: f">u32 {'&' * ('space' in m)}$T"),
    _cache_hint("prefetch{.$space}.$level", space="global local", level="L1 L2"),
    _cache_hint(
        "prefetch{.$space}.$evict",
        needs=_AMPERE,
        space="global",
        evict="L2::evict_last L2::evict_normal",
    ),
    _cache_hint("prefetch{.$space}.tensormap", needs=Needs(90, (8, 0)), space="const param"),
    _cache_hint("prefetchu.$level", level="L1", variables="global"),
    _cache_hint(
        "applypriority{.$space}.$evict",
        operands="[] size=#u32{128}",
        needs=_AMPERE,
        space="global",
        evict="L2::evict_normal",
    ),
    Row(
        "discard{.$space}.$level",
        "[] size=#u32{128}",
        needs=_AMPERE,
        effect=Effect.WRITES,
        space="global",
        level="L2",
    ),
    _policy("createpolicy.range {.$space}.$primary{.$secondary}.$T", ">u64 [] u32 u32"),
    _policy(
        "createpolicy.fractional .$primary{.$secondary}.$T",
        ">u64 fraction=f32?",
        reject_operands=_reject_fraction,
    ),
    _policy("createpolicy.cvt .$level.$T", ">u64 u64", level="L2"),
)
