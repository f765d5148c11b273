"""Compiles CUDA C++ with NVRTC."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kaio._errors import CompileError
from kaio.ir import Target
from kaio.runtime._backends._backend import JitOptions
from kaio.runtime._backends._cuda import _bindings
from kaio.runtime._formats import _headers, _text

_INSTALL = (
    'pip install "kaio-ptx[cu13]", '
    'or "kaio-ptx[cu12]" for a driver before 580 or a GPU before sm_75'
)
_HIGHEST_PTXAS_LEVEL = 3
#: The file name, in messages and line information, of source that was given as text.
NAMELESS_FILE = "source.cu"


class CudaSource(NamedTuple):
    text: str
    #: The file that it came from. Its folder is searched for includes.
    path: Path | None = None
    include_dirs: Sequence[Path] = ()
    #: Expressions such as "scale<float>", each naming a template's instance.
    instantiate: Sequence[str] = ()
    flags: Sequence[str] = ()


class Compiled(NamedTuple):
    ptx: str
    #: None unless machine code was asked for and NVRTC knows the GPU.
    cubin: bytes | None
    log: str
    #: The symbol of each instantiated expression.
    symbols: dict[str, str]


def _start() -> tuple[Any, list[int]]:
    """Return the bindings, and the architectures that NVRTC compiles for."""
    try:
        nvrtc = _bindings.nvrtc()
        return nvrtc, list(nvrtc.nvrtcGetSupportedArchs()[1])
    except (ImportError, RuntimeError, OSError) as error:
        raise CompileError(
            f"CUDA source needs NVRTC, which is not installed: {_INSTALL}"
        ) from error


def _architecture(target: Target, known: list[int], machine_code: bool) -> str:
    if target.sm in known:
        return target if machine_code else target.replace("sm", "compute")
    if older := [sm for sm in known if sm < target.sm]:
        return f"compute_{max(older)}"
    raise CompileError(f"this NVRTC is too new to compile for {target}: {_INSTALL}")


def compile_cuda(
    source: CudaSource, target: Target, machine_code: bool, jit: JitOptions
) -> Compiled:
    nvrtc, known = _start()
    toolkit = _headers.toolkit_directories()
    home = None if source.path is None else source.path.parent
    in_memory = [*source.include_dirs, *(path for path in toolkit if not str(path).isascii())]
    text, headers = _headers.gather(source.text, home, in_memory)
    headers = _headers.standard_headers() | headers
    architecture = _architecture(target, known, machine_code)
    flags = [f"--gpu-architecture={architecture}", *source.flags]
    # `gather` can't follow `#include SOME_MACRO`, so NVRTC gets the folders too.
    flags += [f"-I{path}" for path in (*([home] if home else []), *source.include_dirs, *toolkit)]
    flags += ["--generate-line-info"] * jit.line_info
    if jit.max_registers is not None:
        flags.append(f"--maxrregcount={jit.max_registers}")
    if architecture.startswith("sm"):
        flags.append("--ptxas-options=-v")
        if jit.opt_level is not None:
            flags.append(f"--ptxas-options=-O{min(jit.opt_level, _HIGHEST_PTXAS_LEVEL)}")
    name = NAMELESS_FILE if source.path is None else _headers.ascii_name(source.path)
    contents, names = ([*map(_text.encode, part)] for part in (headers.values(), headers))
    status, program = nvrtc.nvrtcCreateProgram(
        _text.encode(text), name.encode(), len(names), contents, names
    )
    if status:
        raise CompileError(f"NVRTC can't take {name}: {status.name}")
    try:
        return _run(nvrtc, program, name, flags, source.instantiate, architecture.startswith("sm"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _run(
    nvrtc: Any, program: Any, name: str, flags: list[str], instances: Sequence[str], has_cubin: bool
) -> Compiled:
    def output(what: str) -> bytes:
        data = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1] or 0)
        if data:
            getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return bytes(data)

    for expression in instances:
        nvrtc.nvrtcAddNameExpression(program, _text.encode(expression))
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [*map(_text.encode, flags)])
    log = output("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
    if status:
        hint = ""
        if "open source file" in log:
            hint = (
                "\nPass your own headers' folders as include_dirs. CUDA's headers come with "
                f"{_INSTALL}. Of C++'s library there is only <cuda/std/...>."
            )
        raise CompileError(f"NVRTC can't compile {name} ({status.name}):\n{log}{hint}")
    ptx = _text.decode(output("PTX").rstrip(b"\0"))
    if not ptx.strip():
        raise CompileError(f"NVRTC made no PTX of {name}: leave out flags such as -dlto\n{log}")
    lowered = {
        each: nvrtc.nvrtcGetLoweredName(program, _text.encode(each))[1] for each in instances
    }
    symbols = {expression: symbol.decode() for expression, symbol in lowered.items() if symbol}
    return Compiled(ptx, (output("CUBIN") or None) if has_cubin else None, log, symbols)
