"""Compiles one program in each way, runs it, and compares the results with Python's."""

import linecache
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple
from unittest import mock

import numpy as np

import kaio
from kaio.dsl._flow import _ranges, _unroll_cost
from kaio.dsl._python import _loops
from tests.fuzz import oracle
from tests.fuzz.programs import Program


class Outcome(NamedTuple):
    #: A program is "unspecified" if the oracle has a result for none of its threads.
    verdict: Literal["right", "wrong", "refused", "unspecified"]
    #: In words that many programs share.
    reason: str = ""
    detail: str = ""


def _function(program: Program):
    text, file = program.listing(), f"program_{program.seed}.py"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names = {"__name__": "program"}
    exec(compile(text, file, "exec"), names)
    return names["kernel"]


@contextmanager
def _no_unrolling() -> Iterator[None]:
    with (
        mock.patch.object(_ranges, "UNROLL_LIMIT", 0),
        mock.patch.object(_loops, "UNROLL_LIMIT", 0),
    ):
        yield


def _launches(program: Program, device: str) -> Iterator[tuple[str, Callable[..., None]]]:
    """Yield each way to run. The simulator is first, so that a GPU gets only code that ends.

    Compiling takes most of the time, so the seed says which of the two compilations is checked.
    """
    function, default_float = _function(program), getattr(kaio, program.default_float)
    devices = [kaio.Device(f"sim:{program.target}", gpu_code=True)]
    devices += [] if device.startswith("sim") else [kaio.Device(device)]
    for unrolls in (True, False):
        check = unrolls == bool(program.seed // 4 % 2)
        any_size = not unrolls and program.seed % 3 == 0
        kernel = kaio.kernel(
            default_float=default_float, fma=program.fma, check=check, any_size=any_size
        )(function)
        # These programs are too small to pass the real budget, so half of them get a tiny one.
        budget = 8 if program.seed // 8 % 2 else _unroll_cost.UNROLL_BUDGET
        by_size = partial(mock.patch.object, _unroll_cost, "UNROLL_BUDGET", budget)
        unrolling = by_size if unrolls else _no_unrolling
        way = f"{'checked' if check else 'unchecked'}, {'with' if unrolls else 'without'} unrolling"
        for where in devices:
            yield f"{way}, on {where}", partial(_launch, kernel, where, unrolling)


def _launch(kernel, device: kaio.Device, unrolling: Callable, *arguments) -> None:
    with unrolling():
        kernel.configure(grid=1, block=len(arguments[0]), device=device)(*arguments)


def _difference(got: list[np.ndarray], want: list[np.ndarray]) -> str | None:
    """Compare bit for bit, except that any NaN equals any other."""
    for position, (a, b) in enumerate(zip(got, want, strict=True)):
        differs = a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")
        differs &= (a == a) | (b == b)
        if differs.any():
            at = tuple(np.argwhere(differs)[0].tolist())
            return f"argument {position} has {a[at]!r} at {at}, and Python has {b[at]!r}"
    return None


def _refusal(error: kaio.CompileError) -> Outcome:
    # Any other exception than a missing name comes from the compiler, not from these programs.
    if error.__cause__ is not None and not isinstance(error.__cause__, NameError):
        return Outcome("wrong", f"an internal {type(error.__cause__).__name__}", str(error))
    headline = str(error).split("\n")[0].partition(": ")[2]
    if "can't be used here" in headline:
        unset = "not set" in headline
        headline = "it may be unset" if unset else "its paths conflict"
        return Outcome("refused", f"a variable can't be used: {headline}", str(error))
    headline = re.sub(r"(?<= of )[\w ]+, (a Python \w+),", r"\1", headline)
    reason = re.sub(r"\w*\d\w*", "_", headline.partition(" on line ")[0])
    return Outcome("refused", reason, str(error))


def compare(program: Program, device: str = "sim") -> Outcome:
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        return _compare(program, device)


def _compare(program: Program, device: str) -> Outcome:
    settings = program.floats, program.default_float, program.fma
    want, errors = oracle.run(program.source, program.arrays, *settings)
    threads = [at for at, error in enumerate(errors) if error is None]
    raised = [error for error in errors if error and not isinstance(error, oracle.Unspecified)]
    if not threads and not raised:
        return Outcome("unspecified")
    want = [array[threads] for array in want]
    if 0 < len(threads) < len(errors) and "barrier" in program.source:
        # The threads that are left have other neighbours now.
        want, _ = oracle.run(program.source, program.arguments(threads), *settings)
    way = "compiling"
    try:
        for way, launch in _launches(program, device):
            got = program.arguments(threads or [0])
            try:
                launch(*got, *program.floats)
            except kaio.KernelError:
                if not raised:
                    raise
            if raised:
                return Outcome("wrong", "it compiles, but Python raises", repr(raised[0]))
            if difference := _difference(got, want):
                return Outcome("wrong", "a result differs", f"{way}: {difference}")
    except kaio.CompileError as error:
        return _refusal(error)
    except Exception as error:
        return Outcome("wrong", type(error).__name__, f"{way}: {error}")
    return Outcome("right")
