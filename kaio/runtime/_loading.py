"""Loads a Module from kaio's IR, PTX, CUDA C++, a cubin or a fatbin."""

import operator
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

import kaio
from kaio import ir
from kaio._errors import ArgumentError, PtxLoadError
from kaio.emit import emit_ptx
from kaio.parse._outline import parse_outline
from kaio.runtime._backends._backend import Image, JitOptions
from kaio.runtime._formats import _machine_code, _text
from kaio.runtime._formats._nvrtc import CudaSource, compile_cuda
from kaio.runtime._module import Module

#: White space, and the line markers that the C preprocessor leaves.
_BLANK = r"(?>\s|#(?:line)?[ \t]+\d[^\n]*)*+"
_HEADER = re.compile(
    rf"{_BLANK}\.version\s+0*(\d{{1,2}})\.0*(\d{{1,2}})(?:{_BLANK}\.target\s+(\w+))?"
)
_CUDA_WORDS = re.compile(
    r"\b__(?:global|device|constant)__\b|^[ \t]*#[ \t]*include\b", re.MULTILINE
)
_CUDA_SUFFIXES = (".cu", ".cuh")


def jit_options(device: "kaio.Device", given: Mapping[str, Any]) -> JitOptions:
    if unknown := given.keys() - JitOptions._fields:
        known = ", ".join(JitOptions._fields)
        raise ArgumentError(f"{min(unknown)!r} is not a JIT option: use {known}")
    opt_level, max_registers, line_info, target = JitOptions(**given)
    chosen, own = None if target is None else ir.Target(target), device.info().target
    if chosen is not None and not own.includes(chosen):
        raise PtxLoadError(f"{device} is {own}, and can't run code for the target {chosen}")
    level = _in_range("opt_level", opt_level, 0, 4)
    registers = _in_range("max_registers", max_registers, 16, ir.Target.max_registers)
    return JitOptions(level, registers, bool(line_info), chosen)


def _in_range(name: str, value: Any, least: int, most: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        raise ArgumentError(f"{name} must be an int from {least} to {most}, not {value!r}")
    return operator.index(value)


def _as_bytes(data: Any, kind: str) -> bytes:
    try:
        return bytes(memoryview(data))
    except TypeError:
        hint = ": load_file takes a path" if isinstance(data, str | os.PathLike) else ""
        raise ArgumentError(f"{kind} can't be of type {type(data).__name__}{hint}") from None


def _binary_kind(data: bytes) -> str | None:
    return {_machine_code.ELF_MAGIC: "cubin", _machine_code.FATBIN_MAGIC: "fatbin"}.get(data[:4])


def _as_text(text: Any, kind: str) -> str:
    if not isinstance(text, str):
        data = _as_bytes(text, f"{kind} text")
        if found := _binary_kind(data):
            raise PtxLoadError(f"this is a {found}, not {kind} text: use load_{found}")
        text = _text.decode(data)
    return _text.tidy(text, kind)


def load_ptx(device: "kaio.Device", text: Any, options: JitOptions) -> Module:
    return _load_ptx(device, _as_text(text, "PTX"), options)


def _load_ptx(device: "kaio.Device", text: str, options: JitOptions, **extras: Any) -> Module:
    code = _text.without_comments(text)
    header = _HEADER.match(code)
    if header is None:  # the driver would try to read it as another format
        line = code.count("\n", 0, len(code) - len(code.lstrip())) + 1
        hint = (
            "use load_cuda for CUDA source"
            if _CUDA_WORDS.search(code)
            else "load_file takes a path"
        )
        raise PtxLoadError(
            f"PTX starts with .version and a number, but line {line} of this has "
            f"{code.strip().partition(chr(10))[0][:60]!a} ({hint})"
        )
    if options.target is not None and header[3]:
        major, minor = max((int(header[1]), int(header[2])), options.target.first_ptx)
        before, between = text[: header.start(1)], text[header.end(2) : header.start(3)]
        text = f"{before}{major}.{minor}{between}{options.target}{text[header.end(3) :]}"
    text = _text.ascii_ptx(text)
    return _module_from_ptx(device, device._backend.load_ptx(text, options), text, **extras)


def _module_from_ptx(device: "kaio.Device", image: Image, ptx: str, **extras: Any) -> Module:
    """Return a Module whose kernels and variables are listed from the declarations in its PTX.

    For a declaration that kaio can't parse, ask the driver, which knows only the parameters' sizes.
    """
    kernels, variables, is_complete = parse_outline(ptx)
    if not is_complete:
        return Module(device, image, image.kernels() | kernels, None, code=ptx, **extras)
    visible = [*filter(_machine_code.is_visible, variables)]
    return Module(device, image, kernels, visible, code=ptx, **extras)


def load_module(device: "kaio.Device", module: ir.PtxModule, options: JitOptions) -> Module:
    if not isinstance(module, ir.PtxModule):
        raise ArgumentError(
            f"load_module takes a kaio.ir.PtxModule, not {type(module).__name__}: "
            "use kernel.ir() to get one, or load_ptx for text"
        )
    if options.target is not None:
        module = attrs.evolve(module, target=options.target, declared_version=None)
    module.validate()
    image = device._backend.load_ptx(emit_ptx(module, line_info=options.line_info), options)
    variables = [each.name for each in module.variables if each.space in ("global", "const")]
    kernels = {kernel.name: kernel for kernel in module.kernels}
    return Module(device, image, kernels, variables, code=module)


def load_binary(device: "kaio.Device", data: Any, kind: str, options: JitOptions) -> Module:
    data = _as_bytes(data, f"a {kind}")
    if not data:
        raise PtxLoadError(f"the {kind} is empty")
    if (found := _binary_kind(data)) != kind:
        raise PtxLoadError(
            f"this is a {found}, not a {kind}: use load_{found}"
            if found
            else f"this is not a {kind}: it starts with {data[:16]!r}"
        )
    variables = (_machine_code.check_cubin if kind == "cubin" else _machine_code.check_fatbin)(data)
    image = device._backend.load_binary(data, kind, options)
    return Module(device, image, image.kernels(), variables)


def load_cuda(
    device: "kaio.Device",
    source: Any,
    options: JitOptions,
    include_dirs: Any = (),
    instantiate: Any = (),
    flags: Any = (),
    path: Path | None = None,
) -> Module:
    directories = [Path(each) for each in _strings("include_dirs", include_dirs)]
    names, flags = _strings("instantiate", instantiate), _strings("flags", flags)
    cuda = CudaSource(_as_text(source, "CUDA"), path, directories, names, flags)
    own = device.info().target
    target = options.target or own
    # Prefer machine code, since a driver that is older than NVRTC refuses NVRTC's PTX.
    native = device._backend.ordinal is not None and target.sm // 10 == own.sm // 10
    compiled = compile_cuda(cuda, target, native, options)
    extras: dict[str, Any] = {"aliases": compiled.symbols, "log": compiled.log}
    if compiled.cubin is None:
        module = _load_ptx(device, compiled.ptx, options._replace(target=None), **extras)
        module._cuda_text = cuda.text if path is None else None
        return module
    image = device._backend.load_binary(compiled.cubin, "cubin", options)
    return _module_from_ptx(device, image, compiled.ptx, **extras)


def _strings(name: str, values: Any) -> list[str]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    items = list(values) if is_many else [values]
    texts = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    if not all(isinstance(text, str) and "\0" not in text for text in texts):
        raise ArgumentError(f"{name} must be a list of strings, not {values!r}")
    return texts


def load_file(device: "kaio.Device", path: Any, options: JitOptions, **for_cuda: Any) -> Module:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load_file takes a path, not {type(path).__name__}")
    path = Path(path)
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise PtxLoadError(f"can't read {str(path)[:200]!r}: {reason}") from None
    try:
        return _load_contents(device, path, data, options, for_cuda)
    except PtxLoadError as error:
        message = str(error).replace("<ptx>", str(path))
        raise PtxLoadError(f"can't load {path}: {message}", error.log) from None


def _load_contents(
    device: "kaio.Device", path: Path, data: bytes, options: JitOptions, for_cuda: dict[str, Any]
) -> Module:
    if kind := _binary_kind(data):
        return load_binary(device, data, kind, options)
    text = _text.tidy(_text.decode(data), "PTX or CUDA")
    code = _text.without_comments(text)
    if re.match(rf"{_BLANK}\.[a-z]", code):
        return _load_ptx(device, text, options)
    if _CUDA_WORDS.search(code) or path.suffix.lower() in _CUDA_SUFFIXES:
        return load_cuda(device, text, options, **for_cuda, path=path.resolve())
    raise PtxLoadError(
        f"it is not PTX, CUDA source, a cubin or a fatbin: it starts with {data[:16]!r}"
    )
