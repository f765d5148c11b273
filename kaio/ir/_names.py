"""What PTX allows as a name."""

import re
from functools import lru_cache

from kaio.ir.isa import SPECIAL_REGISTERS

IDENTIFIER = re.compile(r"[a-zA-Z][\w$]*|[_$%][\w$]+", re.ASCII)
_RESERVED = {"WARP_SZ", "function_name", "inlined_at"}
_RESERVED |= {name.partition(".")[0] for name in SPECIAL_REGISTERS}


@lru_cache(4096)
def is_identifier(name: str) -> bool:
    return IDENTIFIER.fullmatch(name) is not None and name not in _RESERVED


def mangle(name: str) -> str:
    """Return `name` if PTX allows it, else a legal name that still resembles it."""
    if is_identifier(name):
        return name
    name = re.sub(r"[^\x00-\x7f]", lambda match: f"_u{ord(match[0]):04x}", name)
    name = re.sub(r"\W", "_", name)
    return name if is_identifier(name) else f"_{name}_"
