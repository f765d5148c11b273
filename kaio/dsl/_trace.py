"""Traces a Python function into a module."""

import contextlib
import contextvars
import functools
import gc
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from kaio import ir
from kaio._errors import CompileError
from kaio._types._dtypes import device_conversion
from kaio._types._signature import Signature, Spec
from kaio._types._sizes import LONGEST_FIXED, Axis, SizeOf
from kaio.dsl import _semantics
from kaio.dsl._core._builder import Builder, Options, active_builder
from kaio.dsl._core._refusal import Refusal, Retrace
from kaio.dsl._diagnostics import compile_error
from kaio.dsl._finish._assemble import assemble
from kaio.dsl._flow._state import Trace, active_trace
from kaio.dsl._host._captures import Captures
from kaio.dsl._host._impure import RandomStateChanged
from kaio.dsl._parameters import Parameters
from kaio.dsl._python._calls import has_traced_values
from kaio.dsl._python._functions import traceable
from kaio.dsl._scalar._operators import conversion

_RETRIES = 3


class Traced(NamedTuple):
    module: ir.PtxModule
    #: Whether all that the kernel read from outside itself is still as it was.
    unchanged: Callable[[], bool]

    @property
    def signature(self) -> Signature:
        interface = self.module.kernels[0].interface
        assert isinstance(interface, Signature)
        return interface


def are_traced(values: Any) -> bool:
    """Whether these come from a kernel that is being traced."""
    return active_builder.get() is not None and has_traced_values(values)


def trace(
    function: Any,
    arguments: Sequence[tuple[str, Spec]],
    options: Options,
    signature: inspect.Signature,
    size_of: SizeOf,
) -> Traced:
    """Compile `function` for arguments of these kinds. The module is not yet validated."""
    if type(function) is not FunctionType:
        raise CompileError(f"a kernel must be a plain function, not {function!r}")
    # Most of what a trace makes lives to its end, so collecting meanwhile costs a large kernel a
    # quarter of its time and frees little.
    collects = gc.isenabled()
    gc.disable()
    try:
        return _trace_repeatably(
            functools.partial(_trace_with_cures, function, arguments, options, signature, size_of)
        )
    except (Exception, Refusal) as error:
        failure = compile_error(error, function)
        # The tracer's own frames are noise, but a user's exception is worth keeping.
        cause = None if isinstance(error, Refusal) else error.with_traceback(None)
    finally:
        if collects:
            gc.enable()
    raise failure from cause


def _trace_repeatably(attempt: Callable[[], tuple[ir.PtxModule, Captures]]) -> Traced:
    """Trace. If the kernel changed a host object that it reads, a retrace must match."""
    module, captures = attempt()
    if changed := captures.changed_by_the_kernel():
        left = [
            (slot, slot.get()) for slot in changed if captures.altered.get(id(slot.holder), True)
        ]
        try:
            again, _ = attempt()
        except (Exception, Refusal):
            again = None
        finally:
            for slot, value in left:  # undo the second trace's effects on the host
                slot.put_back(value)
        if again != module:
            names = [s.key if s.key else f"a {type(s.holder).__name__}" for s in changed]
            raise Refusal(
                f"this kernel changes {' and '.join(dict.fromkeys(names))} from outside it, and "
                "depends on that, so each thread and launch would need other code\n"
                "Keep the state in an array argument, or change it on the host between launches."
            )
        for slot in changed:
            captures.accept(slot)
    return Traced(module, captures.checker())


def _trace_with_cures(
    function: FunctionType,
    arguments: Sequence[tuple[str, Spec]],
    options: Options,
    signature: inspect.Signature,
    size_of: SizeOf,
) -> tuple[ir.PtxModule, Captures]:
    """Trace, and again for as long as a refusal names something that the next trace can change."""
    while True:
        try:
            return _trace_with_retries(function, arguments, options, signature)
        except Refusal as refusal:
            options = _cured(options, refusal, size_of)


def _cured(options: Options, refusal: Refusal, size_of: SizeOf) -> Options:
    """Return the options for another trace, or raise the refusal if none would do better."""
    if not refusal.array_makers <= options.array_makers:
        return options._replace(array_makers=options.array_makers | refusal.array_makers)
    fixed, new = dict(options.fixed_sizes), list[tuple[Axis, int]]()
    for path, axis in sorted(refusal.axes - fixed.keys()):
        if (size := size_of((path, axis))) is None:
            refusal.explain(
                f"A launch would compile it for {path}.shape[{axis}]. Without one, give "
                "specialize(...) an example array."
            )
            raise refusal
        new.append(((path, axis), size))
    if new:
        return options._replace(fixed_sizes=(*options.fixed_sizes, *new))
    for path, axis in sorted(refusal.axes):
        refusal.explain(
            f"A kernel is compiled for a size of up to {LONGEST_FIXED}, and "
            f"{path}.shape[{axis}] is larger."
        )
    raise refusal


def _trace_with_retries(*job: Any) -> tuple[ir.PtxModule, Captures]:
    """Trace, and retry if a random generator moved, since another thread may have drawn from it."""
    for _ in range(_RETRIES):
        with contextlib.suppress(RandomStateChanged):
            return _trace_in_phases(*job)
    return _trace_in_phases(*job)


def _trace_in_phases(*job: Any) -> tuple[ir.PtxModule, Captures]:
    """A kernel with fragments is traced to survey them, and then to follow the plan."""
    fragments: Callable[[], Any] = lambda: None  # noqa: E731
    while True:
        try:
            return _trace_with_fallback(fragments, *job)
        except Retrace as request:
            fragments = request.fragments


def _trace_with_fallback(
    fragments: Callable[[], Any],
    function: FunctionType,
    arguments: Sequence[tuple[str, Spec]],
    options: Options,
    signature: inspect.Signature,
) -> tuple[ir.PtxModule, Captures]:
    """Trace, and again with no speculation if that fails.

    For example, the code after a large loop may need as a constant what the loop counted.
    """
    state = Trace(Builder(options, _semantics), fragments(), may_speculate=True)
    try:
        return contextvars.copy_context().run(_trace, state, function, arguments, signature)
    except (Exception, Refusal):
        if not state.has_speculated:
            raise
    state = Trace(Builder(options, _semantics), fragments(), may_speculate=False)
    return contextvars.copy_context().run(_trace, state, function, arguments, signature)


def _trace(
    state: Trace,
    function: FunctionType,
    arguments: Sequence[tuple[str, Spec]],
    signature: inspect.Signature,
) -> tuple[ir.PtxModule, Captures]:
    code = state.code
    active_builder.set(code)
    active_trace.set(state)
    device_conversion.set(conversion)
    if function.__code__.co_flags & inspect.CO_GENERATOR:
        raise Refusal("a kernel can't `yield`\nStore its results in an array argument.")
    name, parameters = code.name(function.__name__), Parameters(state)
    try:
        values = code.once(
            "arguments", lambda: {n: parameters.argument(n, s) for n, s in arguments}
        )
        if code.options.gradient:
            from kaio.dsl._gradients import _kernels as backward

            own = len(values) - len(code.options.gradient.inputs + code.options.gradient.outputs)
            values, gradients = dict([*values.items()][:own]), [*values.values()][own:]
            twins = code.once("twins", lambda: backward.argument_twins(code, gradients))
        bound = inspect.BoundArguments(signature, values)
        traceable(function)(*bound.args, **bound.kwargs)
        if state.fragments:
            from kaio.dsl._finish._divergence import refuse_divergent_teams

            refuse_divergent_teams(code)
            state.fragments.finish()
        if code.options.gradient:
            backward.derive(code, twins, [each.name for each in gradients])
        module = assemble(code, function, bound.signature, name, parameters.declared, arguments)
    finally:
        # Values that leak out of the kernel must not work in another.
        code.enter(code.entry)
        code.entry.active = False
    return module, state.captures
