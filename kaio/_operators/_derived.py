"""The backward that `custom_op(..., backward="auto")` derives from a kernel."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import attrs
import numpy as np

from kaio._errors import ArgumentError, CompileError
from kaio._jit._backward import BackwardKernel
from kaio._jit._kernel import COVERING_BLOCKS, Kernel
from kaio._operators._arrays import (
    contiguous,
    copied,
    depends_on,
    is_float,
    namespace,
    wide_zeros,
    widened,
)
from kaio._operators._backward import Backward
from kaio._operators._functions import require_unchanged
from kaio._operators._operator import Effects, Framework, Named
from kaio._operators._trees import by_path, unflatten
from kaio._tuning._autotune._variants import Names
from kaio.dsl._core._builder import Gradient
from kaio.runtime._launch._config import as_dims
from kaio.runtime._queue._libraries import is_tensor

_FORWARD = "the forward"


@attrs.frozen
class _Launched:
    """What is saved of the forward's launch, beside its arguments."""

    is_current: Callable[[], bool]
    size: Any


class _Form(NamedTuple):
    """One way to run the backward."""

    operator: Any
    #: By the kernel's keyword for each gradient: its array's path, and an array of its type.
    paths: dict[str, str]
    arrays: Named
    #: The gradients are held in at least f32, since some are added up in memory.
    is_wide: bool
    #: It writes every element of the inputs' gradients, so they need no clearing.
    fills: bool


class Forward(Protocol):
    """What is needed of a `KernelOperator`."""

    name: str
    kernel: Any
    launch: Any
    outputs: dict[str, Any]

    def infer_outputs(self, given: Named, options: Any, framework: Framework) -> Named: ...

    def effects(self, named: Named, framework: Framework) -> Effects: ...


class DerivedBackward(Backward):
    def __init__(self, forward: Forward, is_deterministic: bool) -> None:
        if not forward.outputs:
            super().__init__(forward.name, self, ())  # which refuses it
        if not isinstance(forward.kernel, Kernel):
            raise ArgumentError(
                f'{forward.name} is autotuned, and backward="auto" takes a plain kernel: pass '
                "the best constants to that as arguments"
            )
        self._forward, self.is_deterministic = forward, is_deterministic
        self.function, self.outputs = "auto", [*forward.outputs]  # type: ignore[assignment]
        self._operators: dict[Any, Any] = {}
        self._checked: set[frozenset[str]] = set()
        self._failed: set[Any] = set()

    def saved(self, named: Named, options: Sequence[Any], wanted: Collection[str]) -> Named:
        if (key := frozenset(wanted)) not in self._checked:
            self._check_outputs(named, wanted)
            self._checked.add(key)
        # The outputs are never read. A float one's gradient has its shape, and stands in for it.
        saved = {k: x for k, x in named.items() if k not in self.outputs or not is_float(x)}
        framework = _framework(named[self.outputs[0]])[0]
        is_current = self._forward.effects(named, framework).is_current
        return saved | {_FORWARD: _Launched(is_current, self._size(named))}

    def _check_outputs(self, named: Named, wanted: Collection[str]) -> None:
        """The backward is the kernel's alone, so it would miss what an output starts with."""
        skeleton, leaves = by_path({k: x for k, x in named.items() if k not in self.outputs})
        for name, make in self._forward.outputs.items():

            def start(arrays: Named, make: Any = make) -> Any:
                return make(Names(unflatten(skeleton, (leaves | arrays).values())))

            arrays = {path: leaves[path] for path in wanted}
            if callable(make) and is_float(named[name]) and depends_on(start, arrays):
                raise ArgumentError(
                    f"{self._forward.name}: the output {name!r} starts from an array that needs a "
                    'gradient, and backward="auto" follows only the kernel. Start it as zeros, and '
                    "add that array to the result"
                )

    def _size(self, named: Named) -> Any:
        launch = self._forward.launch
        size = launch.grid if launch.over is None else launch.over
        return size(Names(named)) if callable(size) else size

    def _operator(self, named: Named, size: Any, inputs: Sequence[str], fills_inputs: bool) -> Any:
        """Return the backward kernel's operator, for a call with these arguments and outputs."""
        kernel, launch = self._forward.kernel, self._forward.launch
        rank = len(size) if isinstance(size, tuple | list) else 1
        block = kernel._block or (
            as_dims(launch.block, "block") if launch.block else COVERING_BLOCKS[rank - 1]
        )
        outputs = tuple(name for name in self.outputs if is_float(named[name]))
        is_flat = rank == 1 and block[1:] == (1, 1)
        key = block, Gradient(tuple(inputs), outputs, is_flat, self.is_deterministic, fills_inputs)
        if key not in self._operators:
            self._operators[key] = type(self._forward)(
                BackwardKernel(kernel, *key), launch, None, None
            )  # type: ignore[call-arg]
        return self._operators[key]

    def _has_thread_for_each(self, size: Any, arrays: Iterable[Any]) -> Any:
        is_count = self._forward.launch.over is not None and not isinstance(size, tuple | list)
        return is_count and all(x.ndim == 1 and x.shape[0] <= size for x in arrays)

    def _compiles(self, operator: Any, named: Named, framework: Framework) -> bool:
        """Try a form of the backward that works only if no gradient is added up in memory."""
        if operator not in self._failed:
            try:
                operator.effects(named, framework)
            except CompileError:  # any other reason for it is raised again by the general form
                self._failed.add(operator)
        return operator not in self._failed

    def _form(
        self, named: Named, size: Any, inputs: Named, outputs: Named, framework: Framework
    ) -> _Form:
        """Choose the cheapest backward that works. The arrays stand in for their gradients."""
        for fills in (True, False) if self._has_thread_for_each(size, inputs.values()) else [False]:
            operator = self._operator(named, size, [*inputs], fills)
            paths = dict(zip(operator.kernel.keywords, (*inputs, *outputs), strict=True))
            arrays = {keyword: (inputs | outputs)[path] for keyword, path in paths.items()}
            if self._compiles(operator, named | arrays, framework):
                return _Form(operator, paths, arrays, False, fills)
        # Only types and ranks matter to a trace.
        wide = {keyword: widened(x[(slice(0),) * x.ndim]) for keyword, x in arrays.items()}
        return _Form(operator, paths, wide, True, False)

    def ptx(self, given: Named, target: str) -> str:
        inputs = {path: x for path, x in by_path(given)[1].items() if is_float(x) and x.ndim}
        if not inputs:
            raise ArgumentError(f"{self._forward.name} was given no array of floats")
        framework = _framework(next(iter(inputs.values())))[0]
        outputs = self._forward.infer_outputs(given, (), framework)
        library = namespace(next(iter(inputs.values())))
        outputs = {name: library.zeros(x.shape, dtype=x.dtype) for name, x in outputs.items()}
        floats, named = {name: x for name, x in outputs.items() if is_float(x)}, given | outputs
        form = self._form(named, self._size(named), inputs, floats, framework)
        skeleton, leaves = by_path(named | form.arrays)
        views = {path: framework.view(0, x, path) for path, x in leaves.items()}
        examples = {path: np.empty(e.shape, e.dtype.dtype) for path, e in views.items() if e}
        kernel = form.operator.kernel.specialize(
            **unflatten(skeleton, (leaves | examples).values())
        )
        return kernel.ptx(target, annotate=True)  # type: ignore[no-any-return]

    def __call__(
        self,
        gradients: Sequence[Any],
        saved: Named,
        options: Sequence[Any],
        wanted: Mapping[str, Any],
    ) -> list[Any]:
        saved = dict(saved)
        was = saved.pop(_FORWARD)
        given = {
            name: x for name, x in zip(self.outputs, gradients, strict=True) if name not in saved
        }
        if not given:
            return [None] * len(wanted)
        skeleton, leaves = by_path(saved | given)
        leaves |= {path: contiguous(leaves[path]) for path in (*wanted, *given)}
        named: Named = unflatten(skeleton, leaves.values())
        require_unchanged(self._forward.name, was.is_current() and self._size(named) == was.size)
        framework, apply = _framework(leaves[next(iter(given))])
        inputs, outputs = ({path: leaves[path] for path in each} for each in (wanted, given))
        operator, paths, arrays, is_wide, fills = self._form(
            named, was.size, inputs, outputs, framework
        )
        # The operator makes the arrays that it writes, since it may clear an output's gradient.
        written = operator.effects(named | arrays, framework).written & paths.keys()
        key = operator, is_wide, frozenset(written)
        if key not in self._operators:
            starts = {
                keyword: functools.partial(_start, path, path in given, is_wide, fills)
                for keyword, path in paths.items()
                if keyword in written or path in wanted
            }
            self._operators[key] = type(operator)(operator.kernel, operator.launch, starts, None)
            self._operators[key].backward_advice = "kaio derives no second derivative, so "
        making = self._operators[key]
        for keyword in (each for each in paths if each not in making.outputs):
            named[keyword] = widened(leaves[paths[keyword]]) if is_wide else arrays[keyword]
        return [*apply(making, named)][: len(wanted)]


def _start(path: str, is_given: bool, is_wide: bool, is_filled: bool, arguments: Names) -> Any:
    """Return what the backward's array for a gradient holds at first."""
    array = by_path(vars(arguments))[1][path]
    if is_given:
        return copied(array) if array.dtype.itemsize >= 4 else widened(array)
    if is_filled:
        return _framework(array)[0].empty_like(array)
    return wide_zeros(array) if is_wide else namespace(array).zeros_like(array)


def _framework(array: Any) -> tuple[Framework, Any]:
    if is_tensor(array):
        from kaio._operators._torch._apply import apply
        from kaio._operators._torch._framework import TORCH

        return TORCH, apply
    from kaio._operators._jax import _apply as jax

    return jax.JAX, jax.apply
