"""Writes launched kernels to the folder that KAIO_DUMP_PTX names."""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import Any

from kaio import ir
from kaio._errors import KaioError
from kaio._types._dtypes import ScalarType
from kaio._types._signature import ArraySpec, ConstSpec, ScalarSpec, Signature, Spec
from kaio._types._sizes import SizeClasses
from kaio._types._structs import field_names
from kaio.emit import emit_ptx
from kaio.runtime._formats import _names

_LONGEST_VALUE = 200
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def dump(folder: str, name: str, code: ir.PtxModule | str, signature: Signature | None) -> None:
    """Write a kernel's PTX to a file that is named after the kernel and a hash of the contents."""
    text = code if isinstance(code, str) else emit_ptx(code, annotate=True)
    if signature is not None:
        lines = [f"{path}: {describe_spec(spec)}" for path, spec in signature.arguments]
        lines += describe_classes(signature.sizes) if signature.sizes else []
        lines = [line.encode("unicode_escape").decode().rstrip("\\") for line in lines]
        text = "".join(f"// {line}\n" for line in lines) + "\n" * bool(lines) + text
    data = text.encode(errors="replace")
    digest = hashlib.sha256(name.encode() + b"\0" + data).hexdigest()[:10]
    target = re.search(r"^[^/\n]*\.target\s+(\w+)", text, re.MULTILINE)
    parts = _names.file_stem(name), *(target.groups() if target else ()), digest
    path = Path(folder, f"{'-'.join(parts)}.ptx")
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise KaioError(f"KAIO_DUMP_PTX: can't write to {folder}: {reason}") from None


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that readers never see a part of it, even if other processes write it too."""
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError:
        if not path.exists():  # Windows won't replace a file that another process has open
            raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def describe_spec(spec: Spec) -> str:
    if isinstance(spec, ScalarSpec):
        return spec.dtype.name
    if isinstance(spec, ArraySpec):
        axes = ", ".join(":" * spec.ndim)
        return f"{spec.dtype.name}[{axes}] {spec.layout}{' aligned' * spec.aligned}"
    if isinstance(spec, ConstSpec):
        return f"Const {stable_repr(spec.value)[:_LONGEST_VALUE]}"
    declared = spec.fields[: len(field_names(spec.type) or spec.fields)]
    fields = ", ".join(f"{name}: {describe_spec(field)}" for name, field in declared)
    return f"{spec.type.__name__}({fields})"


def describe_classes(sizes: SizeClasses) -> list[str]:
    small = [*sorted(sizes.arrays), *["the grid"] * sizes.grid]
    facts = [f"at most 2**30 elements or threads in {', '.join(small)}"] * bool(small)
    return [f"assumes {fact}" for fact in (*facts, *sizes.bounds)]


def stable_repr(value: Any) -> str:
    """Return a repr that is the same in every process: without addresses, and with sets sorted."""
    if type(value) in (tuple, frozenset):
        items = [*map(stable_repr, value)]
        return (
            f"({', '.join(items)})" if type(value) is tuple else f"{{{', '.join(sorted(items))}}}"
        )
    return value.name if isinstance(value, ScalarType) else _ADDRESS.sub("", repr(value))
