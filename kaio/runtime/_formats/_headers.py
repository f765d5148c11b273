"""Finds the headers that CUDA source includes.

NVRTC can't read every encoding, or open every path on Windows. So kaio reads the user's headers
itself, and passes them in memory under ASCII names.
"""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from kaio.runtime._backends._cuda import _bindings
from kaio.runtime._formats import _text

_INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)(?:"([^"\n]+)"|<([^>\n]+)>)', re.MULTILINE)

_HEADER_SETS = "cccl", "cudart", "nvcc"

_INTEGER_TYPES = {8: "char", 16: "short", 32: "int", 64: "long long"}


def _integer_header() -> str:
    lines, names = [], ["intptr_t", "uintptr_t"]
    for bits, name in _INTEGER_TYPES.items():
        long = "LL" * (bits == 64)
        lines += [
            f"typedef signed {name} int{bits}_t;",
            f"typedef unsigned {name} uint{bits}_t;",
            f"#define INT{bits}_MAX {2 ** (bits - 1) - 1}{long}",
            f"#define INT{bits}_MIN (-INT{bits}_MAX - 1)",
            f"#define UINT{bits}_MAX {2**bits - 1}{'U' * (bits >= 32)}{long}",
        ]
        names += [f"int{bits}_t", f"uint{bits}_t"]
    lines += ["typedef int64_t intptr_t;", "typedef uint64_t uintptr_t;"]
    return "\n".join([*lines, _in_std(names)])


def _in_std(names: Sequence[str]) -> str:
    return f"namespace std {{ {' '.join(f'using ::{name};' for name in names)} }}"


def _macros(**values: object) -> str:
    return "\n".join(f"#ifndef {n}\n#define {n} {value}\n#endif" for n, value in values.items())


_MATHS = (
    "abs acos asin atan atan2 cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma "
    "fmax fmin fmod hypot isfinite isinf isnan lgamma log log10 log1p log2 pow rint round sin sinh "
    "sqrt tan tanh tgamma trunc"
)


@functools.cache
def standard_headers() -> dict[str, str]:
    """Return minimal C headers by name. NVRTC has the functions built in, but no headers."""
    texts = {
        "assert": "",
        "stdio": "",
        "stdlib": "",
        "string": "",
        "stddef": _in_std(["size_t", "ptrdiff_t"]),
        "stdint": _integer_header(),
        "limits": _macros(
            CHAR_BIT=8,
            INT_MAX=2**31 - 1,
            INT_MIN="(-INT_MAX - 1)",
            UINT_MAX=f"{2**32 - 1}U",
            LLONG_MAX=f"{2**63 - 1}LL",
            LLONG_MIN="(-LLONG_MAX - 1)",
            ULLONG_MAX=f"{2**64 - 1}ULL",
        ),
        "float": _macros(
            FLT_MAX="0x1.fffffep127f",
            FLT_MIN="0x1p-126f",
            FLT_EPSILON="0x1p-23f",
            DBL_MAX="0x1.fffffffffffffp1023",
            DBL_MIN="0x1p-1022",
            DBL_EPSILON="0x1p-52",
        ),
        "math": _macros(
            INFINITY="__int_as_float(0x7f800000)",
            NAN="__int_as_float(0x7fffffff)",
            M_PI="3.14159265358979323846",
            M_E="2.71828182845904523536",
            M_SQRT2="1.41421356237309504880",
            M_LN2="0.69314718055994530942",
        )
        + f"\n{_in_std(_MATHS.split())}",
    }
    headers = {f"{name}.h": f"#pragma once\n{text}\n" for name, text in texts.items()}
    return headers | {f"c{name}": f"#include <{name}.h>\n" for name in texts}


@functools.cache
def toolkit_directories() -> list[Path]:
    """Return where CUDA's own headers are, in NVIDIA's wheels or a toolkit."""
    found = filter(None, map(_bindings.header_directory, _HEADER_SETS))
    return [*map(Path, dict.fromkeys(found))]


def ascii_name(path: Path) -> str:
    return quote(_text.encode(path.as_posix()), safe="/: ()+,=@")


def gather(
    source: str, home: Path | None, directories: Sequence[Path]
) -> tuple[str, dict[str, str]]:
    """Return the source and all the headers that it includes, renamed to their ASCII names."""
    names: dict[Path, str] = {}
    pending: list[Path] = []

    def renamed(text: str, home: Path | None) -> str:
        def rename(match: re.Match[str]) -> str:
            places = [home, *directories] if match[2] and home else directories
            paths = (place / (match[2] or match[3]) for place in places)
            path = next((path.resolve() for path in paths if path.is_file()), None)
            if path is None:
                return match[0]
            if path not in names:
                names[path] = ascii_name(path)
                pending.append(path)
            return f'{match[1]}"{names[path]}"'

        return _INCLUDE.sub(rename, text)

    source, headers = renamed(source, home), {}
    for path in pending:  # `rename` appends to this list during the loop
        text = _text.decode(path.read_bytes())
        text = _text.tidy(text, path.name) if text.strip("\ufeff\0 \t\r\n") else ""
        headers[names[path]] = renamed(text, path.parent)
    return source, headers
