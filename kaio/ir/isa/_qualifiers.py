"""The modifiers that the instructions on memory share."""

from kaio.ir.isa._needs import CLUSTERS, Needs
from kaio.ir.isa._table import Modifiers

SCOPES = "cta cluster gpu sys"
OWN_SHARED = "shared shared::cta"
SHARED = f"{OWN_SHARED} shared::cluster"
HINT = "L2::cache_hint"
PREFETCH = "L2::64B L2::128B L2::256B"
COMPLETE_TX = "mbarrier::complete_tx::bytes"

NEEDS = {
    "shared::cta": Needs(30, (7, 8)),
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
    """What follows an operand's type, for the `vec` slot."""
    return f"*{modifiers['vec'][1:]}" if "vec" in modifiers else ""


def policy(modifiers: Modifiers) -> str:
    """The last operand, for the `hint` slot."""
    return " policy=b64" if "hint" in modifiers else ""


def reject_half_an_ordering(modifiers: Modifiers) -> str | None:
    if ("order" in modifiers) != ("within" in modifiers):
        return "an ordering and a scope come together"
    return None
