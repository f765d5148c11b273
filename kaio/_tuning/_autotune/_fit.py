"""Decides which errors only skip a configuration, and which are mistakes to be raised."""

import contextlib
import re
import traceback
from collections.abc import Iterable, Iterator

from kaio._errors import (
    CompileError,
    CudaError,
    InvalidConfigError,
    KaioError,
    PtxLoadError,
    ValidationError,
)

#: The driver's error codes for: out of resources, too large a cooperative launch, a bad cluster.
_REFUSED_LAUNCHES = 701, 720, 912
_ASSEMBLER_LIMITS = re.compile(
    r"insufficient registers|register allocation failed|uses too much", re.IGNORECASE
)
_TARGET_LACKS = re.compile(r" requires .*, target is sm_")


class Misfit(Exception):
    """Says why a configuration is skipped. It never reaches the user."""

    @classmethod
    def of_assertion(cls, error: AssertionError) -> "Misfit":
        place = traceback.extract_tb(error.__traceback__)[-1]
        return cls(f"{place.filename}:{place.lineno}: assertion failed: {str(error) or place.line}")


def _does_not_fit(error: KaioError) -> bool:
    if isinstance(error, CompileError):
        return error._does_not_fit
    if isinstance(error, ValidationError):
        return all(map(_TARGET_LACKS.search, error.problems))
    if isinstance(error, PtxLoadError):
        return bool(_ASSEMBLER_LIMITS.search(error.log))
    if isinstance(error, CudaError):
        return error.code in _REFUSED_LAUNCHES
    return isinstance(error, InvalidConfigError)


@contextlib.contextmanager
def fitting() -> Iterator[None]:
    """Turn errors that mean "does not fit" into Misfit. Each is raised before the kernel runs."""
    try:
        yield
    except KaioError as error:
        if not _does_not_fit(error):
            raise
        text = str(error)
        if isinstance(error, PtxLoadError):
            text = next(filter(_ASSEMBLER_LIMITS.search, error.log.splitlines()))
        elif isinstance(error, ValidationError):
            text = error.problems[0]
        raise Misfit(text.partition("\n")[0]) from None


@contextlib.contextmanager
def naming_config(label: str) -> Iterator[None]:
    """Add a note to any exception that says which configuration it came from."""
    try:
        yield
    except Exception as error:
        error.add_note(f"in the configuration {label}")
        raise


def nothing_fits(name: str, reasons: Iterable[tuple[str, str]]) -> InvalidConfigError:
    lines = [f"  {label}: {reason}" for label, reason in reasons]
    return InvalidConfigError("\n".join([f"no configuration of {name} fits:", *lines]))
