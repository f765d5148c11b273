"""Kernels with one mistake each, and a switch that corrects it."""

from collections.abc import Callable
from typing import NamedTuple


class Mistake(NamedTuple):
    #: Given a device and whether to correct the mistake, launches the kernel and checks its result.
    run: Callable
    error: type
    #: Patterns that the message has, in this order.
    says: tuple[str, ...]
    #: The tool of compute-sanitizer that has the same check.
    tool: str | None


def catalogue():
    from tests.mistakes import in_ptx, in_python

    return in_python.MISTAKES | in_ptx.MISTAKES
