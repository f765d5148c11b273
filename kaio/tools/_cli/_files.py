"""Reads the kernel or the PTX that an argument such as FILE.py:KERNEL names."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import kaio
from kaio import ir
from kaio._errors import CompileError, KaioError, PtxLoadError
from kaio._jit._kernel import Kernel, Specialization
from kaio.parse import parse_ptx
from kaio.runtime import _loading
from kaio.runtime._formats import _text

Settings = Sequence[tuple[str, str]]


def split(argument: str) -> tuple[str, str | None]:
    """Return the file and the kernel. Either may have colons: C:\\k.ptx:space::name."""
    ends = (colon.start() for colon in re.finditer(":", argument))
    for end in (len(argument), *ends):
        file = argument[:end]
        with contextlib.suppress(OSError):
            if file == "-" or (file and Path(file).exists() and not Path(file).is_dir()):
                return file, argument[end + 1 :] or None
    return re.sub(r"(?<=..):[\w.:$]*$", "", argument), None


def is_python(file: str) -> bool:
    return file.lower().endswith(".py")


def shown_name(file: str) -> str:
    return "<stdin>" if file == "-" else file


def _read(file: str) -> bytes:
    if file == "-" and sys.stdin is None:
        raise KaioError("standard input is closed")
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise KaioError(f"{shown_name(file)}: {error.strerror}") from None


def read_ptx(file: str) -> str:
    """Return a file's text. It is read as `Device.load_file` reads it."""
    data = _read(file)
    try:
        if is_python(file):
            raise PtxLoadError(f"this is Python, not PTX: try kaio ptx {file}")
        if kind := _loading._binary_kind(data):
            raise PtxLoadError(f"this is machine code (a {kind}), not PTX")
        return _text.tidy(_text.decode(data), "PTX")
    except PtxLoadError as error:
        raise PtxLoadError(f"{shown_name(file)}: {error}") from None


def load(
    argument: str, settings: Settings, target: str | None
) -> tuple[Specialization | ir.PtxModule, str | None]:
    """Return the code, and for PTX the name of the kernel that the caller must still find."""
    file, name = split(argument)
    if is_python(file):
        return _specialized(file, name, settings), None
    text = read_ptx(file)
    if settings:
        raise KaioError(f"--set is for the parameters of a Python kernel, and {file} is PTX")
    return parse_ptx(text, target=target, filename=shown_name(file)), name


def _specialized(file: str, name: str | None, settings: Settings) -> Specialization:
    _read(file)
    path = Path(file).absolute()
    with _running(f"can't import {file}"):
        module = _import(path)
    kernel = _find(module, file, name)
    if isinstance(kernel, Specialization):
        if settings:
            raise KaioError(f"--set has nothing to set, since {name or file} is specialised")
        return kernel
    names = {"np": np, "kaio": kaio, **_types(), **vars(module)}
    values = {}
    for parameter, expression in settings:
        with _running(f"can't evaluate --set {parameter}={expression}"):
            values[parameter] = eval(expression, names)
    try:
        return kernel.specialize(**values)
    except CompileError as error:
        message = re.sub(r"\w+\.specialize\((\w+)=\.\.\.\)\.ptx\(\)", r"--set \1=...", str(error))
        raise CompileError(message) from None


def _types() -> dict[str, Any]:
    homes = ("kaio._types._dtypes", "kaio._types._hints")
    return {n: v for home in homes for n, v in vars(sys.modules[home]).items() if n in kaio.__all__}


@contextlib.contextmanager
def _running(failure: str) -> Iterator[None]:
    """Run the user's code. What it prints is kept out of the command's output."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        lines = [failure]
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.name == "<module>" and frame.line:
                lines += [f"{frame.filename}:{frame.lineno}", f"    {frame.line}"]
        lines.append("".join(traceback.format_exception_only(error)).rstrip())
        if isinstance(error, SystemExit):
            lines.append('Put what the file does as a script under `if __name__ == "__main__":`.')
        raise KaioError("\n".join(lines)) from None


def _import(path: Path) -> ModuleType:
    """Import a file so that it finds its siblings, by relative imports too in a package."""
    root, parts = path.parent, [path.stem]
    while root.name.isidentifier() and (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    sys.argv = [str(path)]
    # A package's own folder comes last, where its modules can't hide others of the same names.
    sys.path[:] = dict.fromkeys([str(root), *sys.path, str(path.parent), str(Path.cwd())])
    if parts[0] in sys.modules or parts[0] == "__main__" or "." in path.stem:
        parts = ["_kaio_file"]
    elif len(parts) > 1:
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    loader = importlib.machinery.SourceFileLoader(parts[0], str(path))
    spec = importlib.util.spec_from_file_location(parts[0], path, loader=loader)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _find(module: ModuleType, file: str, name: str | None) -> Kernel | Specialization:
    kinds = Kernel, Specialization
    kernels = {key: value for key, value in vars(module).items() if isinstance(value, kinds)}
    listed = ", ".join(kernels) or "none at its top level"
    if name is None:
        own = {k for k in kernels.values() if k.__module__ == module.__name__} or {
            *kernels.values()
        }
        if len(own) == 1:
            return own.pop()
        if not own:
            raise KaioError(f"{file} has no @kaio.kernel at its top level")
        raise KaioError(f"{file} has several kernels, so write {file}:KERNEL with one of: {listed}")
    found: Any = module
    with _running(f"can't get {name} from {file}"):
        for part in name.split("."):
            found = getattr(found, part, None)
    if found is None:
        raise KaioError(f"{file} has no kernel {name!r}; it has: {listed}")
    if not isinstance(found, kinds):
        raise KaioError(
            f"{name} is a {type(found).__name__}, not a @kaio.kernel; {file} has: {listed}"
        )
    return found
