"""`kaio check`: validates PTX files, and reports each problem at its line in the PTX."""

import argparse
import re
import sys
from typing import TypeVar

import attrs

from kaio import ir
from kaio._errors import KaioError, ValidationError
from kaio.parse import parse_ptx
from kaio.runtime._formats import _text
from kaio.tools._cli import _files
from kaio.tools._cli._terminal import paint

_Routine = TypeVar("_Routine", ir.Kernel, ir.Function)


def check(options: argparse.Namespace) -> int:
    status = 0
    for file in options.files:
        try:
            module = _validated(file, options.target)
        except KaioError as error:
            problems = error.problems if isinstance(error, ValidationError) else [error]
            print(*problems, sep="\n", file=sys.stderr)
            status = 1
        else:
            count, valid = len(module.kernels), paint("valid", "green", sys.stdout)
            target = f"sm_{module.old_sm}" if module.old_sm else module.target
            kernels = f"{count} kernel{'s' * (count != 1)}"
            print(f"{_files.shown_name(file)}: {valid} for {target} ({kernels})", flush=True)
    return status


def _validated(file: str, target: str | None) -> ir.PtxModule:
    text, name = _files.read_ptx(file), _files.shown_name(file)
    module, lines = parse_ptx(text, target=target, filename=name), text.split("\n")

    def in_this_file(routine: _Routine) -> _Routine:
        """Point each statement at its PTX line. `.loc` would point it at the original source."""
        body = [*routine.body]
        for at, statement in enumerate(body):
            if not isinstance(statement, ir.Pragma) and (loc := statement.loc) and loc.ptx_line:
                line, source = loc.ptx_line, loc if loc.file != name else None
                shown = " ".join(lines[line - 1].split())[:200] + (f"  // {source}" * bool(source))
                body[at] = attrs.evolve(statement, loc=ir.Loc(name, line, shown, ptx_line=line))
        return attrs.evolve(routine, body=body)

    kernels, functions = map(in_this_file, module.kernels), map(in_this_file, module.functions)
    try:
        attrs.evolve(module, kernels=[*kernels], functions=[*functions]).validate()
    except ValidationError as error:
        header = _text.without_comments(text).partition(".version")[0].count("\n") + 1
        placed = (re.sub("^module(?=: )", lambda _: f"{name}:{header}", p) for p in error.problems)
        raise ValidationError(*placed) from None
    return module
