"""The modifiers that the instructions on memory share."""

from collections.abc import Sequence

from kaio.ir._operands import Imm, Operand, Vec, registers
from kaio.ir.isa._needs import CLUSTERS, Needs
from kaio.ir.isa._table import Modifiers

SCOPES = "cta cluster gpu sys"
OWN_SHARED = "shared shared::cta"
SHARED = f"{OWN_SHARED} shared::cluster"
HINT = "L2::cache_hint"
PREFETCH = "L2::64B L2::128B L2::256B"
COMPLETE_TX = "mbarrier::complete_tx::bytes"

NEEDS = {
    "shared::cta": Needs(ptx=(7, 8)),
    "shared::cluster": CLUSTERS,
    "cluster": CLUSTERS,
    "param::entry": Needs(ptx=(8, 3)),
    "param::func": Needs(ptx=(8, 3)),
    HINT: Needs(80, (7, 4)),
    "L2::64B": Needs(75, (7, 4)),
    "L2::128B": Needs(75, (7, 4)),
    "L2::256B": Needs(80, (7, 4)),
}


def vector(modifiers: Modifiers) -> str:
    """Return the suffix, such as "*4", that makes an operand a vector if `vec` is filled."""
    return f"*{modifiers['vec'][1:]}" if "vec" in modifiers else ""


def policy(modifiers: Modifiers) -> str:
    """Return the cache-policy operand, which comes last if the `hint` slot is filled."""
    return " policy=u64" if "hint" in modifiers else ""


def reject_double_literals(modifiers: Modifiers, operands: Sequence[Operand]) -> str | None:
    """With no register in it, ptxas may take a last operand such as `{0.0, 0.0}` for f64."""
    last = operands[-1]
    if modifiers.get("C", modifiers.get("T")) != "f32" or type(last) is not Vec or registers(last):
        return None
    doubles = any(type(item) is Imm and item.type == "f64" for item in last.items)
    return "needs a vector of literals to be written in f32, as 0f3F800000" if doubles else None


def reject_half_an_ordering(modifiers: Modifiers) -> str | None:
    if ("order" in modifiers) != ("within" in modifiers):
        return "an ordering and a scope come together"
    return None
