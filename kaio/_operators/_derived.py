"""The backward that `custom_op(..., backward="auto")` derives from a kernel."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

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
from kaio._operators._operator import Framework, Named
from kaio._operators._trees import by_path, unflatten
from kaio._tuning._autotune._variants import Names
from kaio.dsl._core._builder import Gradient
from kaio.runtime._launch._config import as_dims
from kaio.runtime._queue._libraries import is_tensor


class Forward(Protocol):
    """What is needed of a `KernelOperator`."""

    name: str
    kernel: Any
    launch: Any
    outputs: dict[str, Any]

    def infer_outputs(self, given: Named, options: Any, framework: Framework) -> Named: ...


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
        self._widened: set[Any] = set()

    def saved(self, named: Named, options: Sequence[Any], wanted: Collection[str]) -> Named:
        if (key := frozenset(wanted)) not in self._checked:
            self._check_outputs(named, wanted)
            self._checked.add(key)
        # The outputs are never read. A float one's gradient has its shape, and stands in for it.
        return {name: x for name, x in named.items() if name not in self.outputs or not is_float(x)}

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

    def operator(self, named: Named, inputs: Sequence[str]) -> Any:
        """Return the backward kernel's operator, for a call with these arguments and outputs."""
        kernel, launch = self._forward.kernel, self._forward.launch
        size = launch.grid if launch.over is None else launch.over
        size = size(Names(named)) if callable(size) else size
        rank = len(size) if isinstance(size, tuple | list) else 1
        block = kernel._block or (
            as_dims(launch.block, "block") if launch.block else COVERING_BLOCKS[rank - 1]
        )
        outputs = tuple(name for name in self.outputs if is_float(named[name]))
        is_flat = rank == 1 and block[1:] == (1, 1)
        key = block, Gradient(tuple(inputs), outputs, is_flat, self.is_deterministic)
        if key not in self._operators:
            self._operators[key] = type(self._forward)(
                BackwardKernel(kernel, *key), launch, None, None
            )  # type: ignore[call-arg]
        return self._operators[key]

    def _keeps_types(self, operator: Any, named: Named, framework: Framework) -> bool:
        """Whether gradients of 16 bits will do, as they do when none is added up in memory."""
        if operator not in self._widened:
            try:
                operator.effects(named, framework)
            except CompileError:  # any other reason for it is raised again with f32
                self._widened.add(operator)
        return operator not in self._widened

    def ptx(self, given: Named, target: str) -> str:
        inputs = {path: x for path, x in by_path(given)[1].items() if is_float(x) and x.ndim}
        if not inputs:
            raise ArgumentError(f"{self._forward.name} was given no array of floats")
        framework = _framework(next(iter(inputs.values())))[0]
        outputs = self._forward.infer_outputs(given, (), framework)
        skeleton, leaves = by_path(given | outputs)
        views = {path: framework.view(0, x, path) for path, x in leaves.items()}
        examples = {path: np.empty(e.shape, e.dtype.dtype) for path, e in views.items() if e}
        named = unflatten(skeleton, (leaves | examples).values())
        kernel = self.operator(named, [*inputs]).kernel
        arrays = [examples[path] for path in (*inputs, *outputs) if is_float(examples[path])]
        with contextlib.suppress(CompileError):
            specialized = kernel.specialize(**named, **{kernel.keyword: tuple(arrays)})
            return specialized.ptx(target, annotate=True)  # type: ignore[no-any-return]
        named[kernel.keyword] = tuple(np.empty(x.shape, f"f{max(x.itemsize, 4)}") for x in arrays)
        return kernel.specialize(**named).ptx(target, annotate=True)  # type: ignore[no-any-return]

    def __call__(
        self,
        gradients: Sequence[Any],
        saved: Named,
        options: Sequence[Any],
        wanted: Mapping[str, Any],
    ) -> list[Any]:
        given = {
            name: x for name, x in zip(self.outputs, gradients, strict=True) if name not in saved
        }
        if not given:
            return [None] * len(wanted)
        skeleton, leaves = by_path(saved | given)
        leaves |= {path: contiguous(leaves[path]) for path in (*wanted, *given)}
        named: Named = unflatten(skeleton, leaves.values())
        operator = self.operator(named, [*wanted])
        keyword, (framework, apply) = operator.kernel.keyword, _framework(leaves[next(iter(given))])
        models = [leaves[path] for path in (*wanted, *given)]
        if self._keeps_types(operator, named | {keyword: tuple(models)}, framework):
            arrays = [*map(namespace(models[0]).zeros_like, models[: len(wanted)])]
            arrays += models[len(wanted) :]
        else:
            arrays = [*map(wide_zeros, models[: len(wanted)]), *map(widened, models[len(wanted) :])]
        paths = [f"{keyword}[{at}]" for at in range(len(arrays))]
        written = operator.effects(named | {keyword: tuple(arrays)}, framework).written
        # The kernel may clear an output's gradient as it goes, and that belongs to the caller.
        for at, name in enumerate(given, len(wanted)):
            if paths[at] in written and arrays[at] is leaves[name]:
                arrays[at] = copied(arrays[at])
        found = dict(zip(paths, arrays, strict=True))
        if written:
            made = apply(operator, named | {keyword: tuple(arrays)})
            found |= zip([path for path in paths if path in written], made, strict=False)
        return [*found.values()][: len(wanted)]


def _framework(array: Any) -> tuple[Framework, Any]:
    if is_tensor(array):
        from kaio._operators._torch import _apply as torch

        return torch.TORCH, torch.apply
    from kaio._operators._jax import _apply as jax

    return jax.JAX, jax.apply
