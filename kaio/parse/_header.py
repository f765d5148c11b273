"""Parses the directives that a module starts with."""

import re
from typing import NamedTuple

from kaio import ir
from kaio._errors import ValidationError
from kaio.ir._targets import OLD_TARGETS, Version, dotted
from kaio.parse._constants import parse_number
from kaio.parse._tokens import Tokens

#: The last minor version of each major one. Any 9.x is accepted, to allow for future releases.
_LAST_MINOR = {1: 5, 2: 3, 3: 2, 4: 3, 5: 1, 6: 5, 7: 8, 8: 8, 9: 99}
_TEXTURE_MODES = {"texmode_unified", "texmode_independent"}
_OPTIONS = {*_TEXTURE_MODES, "debug", "map_f64_to_f32"}


class Header(NamedTuple):
    """A module's `.version` and `.target`."""

    version: Version
    #: The SM that the text declares. If it is before sm_70, `target` is sm_70.
    sm: int
    target: ir.Target
    options: frozenset[str] = frozenset()

    def require(self, tokens: Tokens, feature: str, version: Version, sm: int = 0) -> None:
        """Fail at the last token taken, unless the header's version and SM have a feature.

        This is for features that every target from sm_70 has, which the validator need not know of.
        """
        if self.version < version:
            lack = f".version {dotted(version)}, and this is {dotted(self.version)}"
        elif self.sm < sm:
            lack = f"sm_{sm}+, target is sm_{self.sm}"
        else:
            return
        tokens.fail(f"{feature} requires {lack}", tokens.position - 1)


def parse_header(tokens: Tokens) -> Header:
    tokens.expect(".version")
    match = re.fullmatch(r"(\d{1,2})\.(\d{1,2})", tokens.peek(), re.ASCII)
    if match is None or int(match[2]) > _LAST_MINOR.get(int(match[1]), -1):
        tokens.unexpected("a version such as 8.0")
    tokens.take()
    tokens.expect(".target")
    header = Header((int(match[1]), int(match[2])), *_architecture(tokens))
    while tokens.accept(",") or tokens.accept(".target"):
        if tokens.peek() not in _OPTIONS:
            header = Header(header.version, *_architecture(tokens), header.options)
            continue
        header = header._replace(options=header.options | {tokens.take()})
        if header.options >= _TEXTURE_MODES:
            tokens.fail("a module has one texture mode", tokens.position - 1)
        if "map_f64_to_f32" in header.options and header.sm >= 13:
            tokens.fail("map_f64_to_f32 is for targets before sm_13", tokens.position - 1)
    if "map_f64_to_f32" in header.options:
        for position, token in enumerate(tokens.all):
            if ".f64" in token and token[0].isalpha():
                tokens.fail("f64 instructions under map_f64_to_f32 are not supported", position)
    # Without this directive, ptxas takes addresses to be as wide as the host's.
    if tokens.accept(".address_size"):
        header.require(tokens, ".address_size", (2, 3))
        if parse_number(tokens) != 64:
            tokens.fail("kaio needs .address_size 64", tokens.position - 1)
    return header


def _architecture(tokens: Tokens) -> tuple[int, ir.Target]:
    name = tokens.name().replace("compute_", "sm_", 1)
    for sm in OLD_TARGETS:
        if name == f"sm_{sm}":
            return sm, ir.Target("sm_70")
    try:
        target = ir.Target(name)
    except ValidationError as error:
        tokens.fail(str(error), tokens.position - 1)
    return target.sm, target
