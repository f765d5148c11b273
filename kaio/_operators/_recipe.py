"""A kernel with all that a framework needs to call it as a function."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kaio._errors import ArgumentError, InvalidConfigError
from kaio._jit._kernel import Kernel
from kaio._operators._backward import Backward
from kaio._tuning._autotune._fit import Misfit, fitting
from kaio._tuning._autotune._tuned import TunedKernel
from kaio._tuning._autotune._tuner import ordering_function
from kaio._tuning._autotune._variants import Names
from kaio._types._dtypes import ScalarType
from kaio._types._signature import VECTOR_BYTES, Signature
from kaio.ir import Target
from kaio.runtime._launch._config import Dims
from kaio.runtime._launch._launchable import Launcher, is_plain

#: A size, or a function of the arguments that gives one.
Size = Dims | Callable[[Any], Dims]
#: For each output, the argument that it is like, or a function of the arguments that makes it.
Outputs = Mapping[str, str | Callable[[Any], Any]]

_MOST_LAUNCHERS = 512


class Launch(NamedTuple):
    over: Size | None
    grid: Size | None
    block: Dims | None
    cluster: Dims | None
    shared_bytes: int | Callable[[Any], int] | None
    cooperative: bool


class Written(NamedTuple):
    paths: frozenset[str]
    #: False once something that the kernel's code captured has changed.
    is_current: Callable[[], bool]


def stand_in(dtype: ScalarType, rank: int) -> Any:
    """Return an array that a kernel can be traced for."""
    return np.broadcast_to(np.zeros((), dtype.dtype), (VECTOR_BYTES,) * rank)


class Recipe:
    def __init__(
        self,
        kernel: Any,
        launch: Launch,
        outputs: Outputs | None,
        backward: Callable[..., Any] | None,
    ) -> None:
        if not isinstance(kernel, Kernel | TunedKernel):
            raise ArgumentError(
                f"custom_op takes a function made by @kaio.kernel or @kaio.autotune, not {kernel!r}"
            )
        self.name, self._kernel, self._launch = kernel.__name__, kernel, launch
        whole = kernel.__signature__ if isinstance(kernel, Kernel) else kernel._tuner.signature
        self._parameters = [*whole.parameters]
        self._keywords = [p.name for p in whole.parameters.values() if p.kind is p.KEYWORD_ONLY]
        self._positional = self._parameters[: len(self._parameters) - len(self._keywords)]
        self._check_launch()
        self.outputs = self._checked_outputs(outputs)
        #: The kernel's, without the outputs.
        self.signature = inspect.Signature(
            [each for each in whole.parameters.values() if each.name not in self.outputs]
        )
        self._names = [*self.signature.parameters]
        self._in_order = ordering_function(self.signature)
        self._launchers: dict[Any, Launcher] = {}
        self.backward = None if backward is None else Backward(self.name, backward, self.outputs)
        if self.backward is not None:
            self.backward.check_names(self._parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        backward = self.backward and self.backward.function
        return Recipe, (self._kernel, self._launch, self.outputs, backward)

    def _check_launch(self) -> None:
        over, grid, block, cluster, shared_bytes, cooperative = self._launch
        if (over is None) == (grid is None):
            raise InvalidConfigError(
                f"{self.name} needs either over=, a number of threads, or grid=, a number of "
                "blocks. Each may be a function of the arguments, as in over=lambda c: len(c.x)"
            )
        if over is not None and (block or cluster or shared_bytes or cooperative):
            raise InvalidConfigError(
                f"{self.name}: over= chooses the whole launch. Use grid= with the other settings"
            )

    def _checked_outputs(self, outputs: Any) -> dict[str, Any]:
        example = 'write outputs={"y": "x"} for a y like x, or give a function of the arguments'
        if not isinstance(outputs, Mapping | None):
            raise ArgumentError(f"{self.name}: outputs must be a dict, not {outputs!r}: {example}")
        for name, how in (outputs or {}).items():
            if name not in self._parameters:
                raise ArgumentError(
                    f"the output {name!r} is no parameter of "
                    f"{self.name}({', '.join(self._parameters)})"
                )
            if not callable(how) and (how not in self._parameters or how in (outputs or ())):
                raise ArgumentError(
                    f"{self.name}: the output {name!r} is like {how!r}, which is no input: "
                    + example
                )
        return dict(outputs or {})

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the caller's arguments by name, with the defaults."""
        try:
            return dict(zip(self._names, self._in_order(*args, **kwargs), strict=False))
        except TypeError as error:
            problem = str(error).removeprefix("<lambda>() ")
            raise ArgumentError(
                f"{self.name}({', '.join(self._names)}) {problem}"
                + f". The op makes {', '.join(self.outputs)} itself" * bool(self.outputs)
            ) from None

    def make_outputs(self, given: dict[str, Any], like: Callable[[Any], Any]) -> dict[str, Any]:
        return {
            name: like(given[how]) if type(how) is str else how(Names(given))
            for name, how in self.outputs.items()
        }

    def variable(self, stand_ins: dict[str, Any]) -> set[str]:
        """Return the paths of the arguments that are not compile-time constants."""
        kernel, values = self._variants(stand_ins)[0]
        return {leaf.path for leaf in kernel._arguments(values).leaves}

    def written(self, stand_ins: dict[str, Any], target: Target) -> Written:
        """Trace the kernel, in each configuration if it has several, to see what it writes."""
        if isinstance(self._kernel, Kernel):
            return _written(*self._variants(stand_ins)[0], target)
        found, misfits = [], []
        for kernel, values in self._variants(stand_ins):
            try:
                with fitting():
                    found.append(_written(kernel, values, target))
            except Misfit as misfit:
                misfits.append(misfit)
        if not found:
            raise InvalidConfigError(f"no configuration of {self.name} fits: {misfits[0]}")
        return found[0]._replace(paths=frozenset().union(*(each.paths for each in found)))

    def _variants(self, named: dict[str, Any]) -> list[tuple[Kernel, tuple[Any, ...]]]:
        values = tuple(named[name] for name in self._parameters)
        if isinstance(self._kernel, Kernel):
            return [(self._kernel, values)]
        return [(each.kernel, each.values(values)) for each in self._kernel._tuner._made]

    def launch(self, named: dict[str, Any]) -> None:
        """Launch with all the kernel's arguments."""
        over, grid, _, _, shared_bytes, _ = self._launch
        size: Any = grid if over is None else over
        if isinstance(self._kernel, TunedKernel):  # it calls the functions, with its configuration
            key: Any = ()
        else:
            size = size(Names(named)) if callable(size) else size
            shared_bytes = shared_bytes(Names(named)) if callable(shared_bytes) else shared_bytes
            key = (size, shared_bytes) if is_plain(size) and is_plain(shared_bytes or 0) else None
        if (launcher := self._launchers.get(key)) is None:
            launcher = self._launcher(size, shared_bytes)
            if len(self._launchers) >= _MOST_LAUNCHERS:
                self._launchers.clear()
            if key is not None:
                self._launchers[key] = launcher
        keywords = {name: named[name] for name in self._keywords} if self._keywords else {}
        launcher(*[named[name] for name in self._positional], **keywords)

    def _launcher(self, size: Any, shared_bytes: Any) -> Launcher:
        over, _, block, cluster, _, cooperative = self._launch
        if over is not None:
            return self._kernel.over(size)
        settings = {} if shared_bytes is None else {"shared_bytes": shared_bytes}
        return self._kernel.configure(
            size, block, cluster=cluster, cooperative=cooperative, **settings
        )


def _written(kernel: Kernel, values: tuple[Any, ...], target: Target) -> Written:
    arguments = kernel._arguments(values)
    traced = kernel._traced_for(arguments.specs(), arguments.default_float, target)
    interface = traced.module.kernels[0].interface
    assert isinstance(interface, Signature)
    return Written(interface.written, traced.unchanged)
