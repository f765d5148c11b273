"""The commands `ptx`, `stats`, `sass` and `report`, and the table of all commands."""

import argparse
from collections.abc import Callable

import kaio
from kaio._errors import KaioError
from kaio.emit import emit_ptx
from kaio.ir._targets import dotted
from kaio.runtime._formats._names import file_stem
from kaio.tools import _programs, _sass
from kaio.tools._cli import _files
from kaio.tools._cli._check import check
from kaio.tools._cli._doctor import doctor
from kaio.tools._cli._terminal import print_code
from kaio.tools._code import as_module, find_kernel


def ptx(options: argparse.Namespace) -> int:
    code, name = _files.load(options.code, options.set, options.target)
    module = as_module(code, options.target, options.small)
    if name is not None:
        find_kernel(module, name)
    print_code(emit_ptx(module, annotate=options.annotate))
    return 0


def stats(options: argparse.Namespace) -> int:
    code, name = _files.load(options.code, options.set, options.target)
    launch = {key: getattr(options, key) for key in ("block", "shared_bytes", "device")}
    print(kaio.stats(code, options.target, name=name, small=options.small, **launch))
    return 0


def sass(options: argparse.Namespace) -> int:
    code, name = _files.load(options.code, options.set, options.target)
    figures = kaio.stats(code, options.target, name=name, small=options.small)
    text = figures.sass(annotate=options.annotate)
    if text is None:
        advice = _programs.INSTALL
        if figures.target.sm < _sass.FIRST_KEPT_SM:
            advice += f' "nvidia-cuda-nvdisasm=={dotted(_sass.LAST_FOR_VOLTA)}.*"'
        raise KaioError(f"SASS needs a ptxas and an nvdisasm that know {figures.target}: {advice}")
    print_code(text)
    return 0


def report(options: argparse.Namespace) -> int:
    code, name = _files.load(options.code, options.set, options.target)
    page = kaio.report(code, options.target, name=name, small=options.small)
    print(page.save(options.output or f"{file_stem(page.name)}.html"))
    return 0


COMMANDS: dict[str, Callable[[argparse.Namespace], int]] = {
    command.__name__: command for command in (doctor, ptx, check, stats, sass, report)
}
