"""Converts the code that the tools take to a PTX module, and finds a kernel in it."""

import attrs

from kaio import ir
from kaio._errors import ArgumentError, PtxLoadError
from kaio._jit._kernel import Kernel, Specialization
from kaio.parse import parse_ptx
from kaio.runtime import Launcher
from kaio.runtime._formats import _names, _text

Code = Kernel | Specialization | ir.PtxModule | str


def as_module(code: Code, target: str | None = None, small: bool = False) -> ir.PtxModule:
    """Return a validated module. With no target, a kernel gets sm_80 and PTX keeps its own.

    With `small`, a kernel gives the variant that most launches run.
    """
    if isinstance(code, Kernel | Specialization):
        module = code.ir(small=small) if target is None else code.ir(target, small=small)
    elif isinstance(code, str):
        if ".version" not in code and code.endswith((".ptx", ".py")):
            raise ArgumentError(f"{code!r} looks like a path: pass the file's PTX text")
        module = parse_ptx(_text.tidy(code, "PTX"), target=target)
    elif isinstance(code, ir.PtxModule):
        module = code
        if target is not None:
            module = attrs.evolve(code, target=target, declared_version=None, declared_sm=None)
    else:
        is_launcher = isinstance(code, Launcher)
        raise ArgumentError(
            "the code must be a kernel, a specialization, a kaio.ir.PtxModule or PTX text, not "
            + ("a launcher: leave out the grid" if is_launcher else type(code).__name__)
        )
    module.validate()
    return module


def find_kernel(module: ir.PtxModule, name: str | None = None) -> ir.Kernel:
    """Return the kernel of that symbol or C++ name, or else the only one."""
    kernels = {kernel.name: kernel for kernel in module.kernels}
    if name is not None:
        return kernels[_names.find(name, kernels, {}, "kernel")]
    if not kernels:
        raise PtxLoadError("the module has no kernel")
    if len(kernels) > 1:
        names = ", ".join(dict.fromkeys(map(_names.source_name, kernels)))
        raise PtxLoadError(f"the module has {len(kernels)} kernels, so name one of: {names}")
    return module.kernels[0]
