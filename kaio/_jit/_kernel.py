"""`@kaio.kernel`: specialises a Python function on its arguments, compiles it and launches it."""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from kaio._cache import BoundedDict
from kaio._errors import ArgumentError, CompileError, InvalidConfigError
from kaio._jit._examples import example_arguments
from kaio._types._annotations import Annotations, Rule
from kaio._types._dtypes import ScalarType, f32, f64, scalar_type
from kaio._types._signature import Signature, Spec
from kaio.dsl import Options, Traced, are_traced, remember_source, trace
from kaio.emit import emit_ptx
from kaio.ir import PtxModule, Target
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._backends._profiling import active_probe
from kaio.runtime._launch._arguments import Arguments
from kaio.runtime._launch._config import Dims, Setup, as_block, as_cluster, as_dims, as_grid
from kaio.runtime._launch._executable import Executable, Wrapper
from kaio.runtime._launch._general import launch
from kaio.runtime._launch._launchable import Launchable, is_plain
from kaio.runtime._launch._launcher import Launcher
from kaio.runtime._launch._traced import Compiled, TracedBinding
from kaio.runtime._queue._device_state import DeviceState

Specs = tuple[tuple[str, Spec], ...]

#: The block that `over` takes for one, two and three axes. Any kernel's registers fit in it.
_COVERING_BLOCKS = ((256, 1, 1), (32, 8, 1), (32, 4, 2))
_CACHED_SPECIALISATIONS = 2048

# Tracing runs the user's Python, and saves and restores the state that it can reach.
_compile_lock = threading.RLock()


class Kernel(Launchable):
    """A Python function that runs on a device. Launch it with `k[grid, block](...)`."""

    def __init__(
        self,
        function: Callable[..., Any],
        block: Dim3 | None,
        default_float: ScalarType | None,
        fma: bool,
        check: bool,
        cluster: Dim3 | None = None,
        min_blocks: int | None = None,
    ) -> None:
        if not isinstance(function, FunctionType):
            raise CompileError(
                f"@kaio.kernel needs a Python function, not {function!r}. Its options are "
                "keywords, as in @kaio.kernel(block=256)"
            )
        functools.update_wrapper(self, function, updated=())
        super().__init__(function.__name__, inspect.signature(function), block)
        remember_source(function)
        self._function = function
        self._annotations = Annotations(inspect.unwrap(function))
        self._default_float = default_float
        self._fma = fma
        self._check = check
        self._cluster = cluster
        self._min_blocks = min_blocks
        self._options = block, default_float, fma, check, cluster, min_blocks
        self._compiled = BoundedDict[Any, Compiled](_CACHED_SPECIALISATIONS)
        self._traced = BoundedDict[Any, Traced](_CACHED_SPECIALISATIONS)

    def __repr__(self) -> str:
        return f"<kernel {self._function.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        from kaio._jit import _pickling

        return _pickling.reduce(self)

    def __copy__(self) -> "Kernel":
        return self

    def __deepcopy__(self, memo: object) -> "Kernel":
        return self

    @functools.cached_property
    def _stand_in(self) -> FunctionType:
        from kaio._jit import _pickling

        return _pickling.stand_in(self)

    def _spellings(self) -> str:
        return f"{self.__name__}.over(n)(...), {super()._spellings()}"

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._refuse_inside_a_kernel((args, kwargs))
        super().__call__(*args, **kwargs)

    def _refuse_inside_a_kernel(self, arguments: Any) -> None:
        if are_traced(arguments):
            raise CompileError(
                f"{self.__name__} is a kernel, which another kernel can't call or launch\n"
                "Move the code that they share into a plain function, with no decorator."
            )

    def over(self, n: Dims) -> Launcher:
        """Return a launcher with enough blocks for `n` threads: an int, or a tuple of x, y, z."""
        plain = type(n) is int or is_plain(n)
        launcher = self._launchers.get((n,)) if plain else None
        if launcher is None:
            x, y, z = as_dims(n, "number of threads")
            block = self._block or _COVERING_BLOCKS[len(n) - 1 if isinstance(n, tuple) else 0]
            axes = zip((x, y, z), block, self._cluster or (1, 1, 1), strict=True)
            grid = as_grid(tuple([-(-n // (size * group)) * group for n, size, group in axes]))
            launcher = self._launcher(grid, Setup(block), (n,) if plain else None)
        return launcher

    def specialize(self, /, **params: Any) -> "Specialization":
        """Supply what the annotations leave open: a Const's value, a type or an example."""
        parameters = self.__signature__.parameters.values()
        given = list(zip(parameters, self._rules, strict=True))
        arguments = example_arguments(
            self._function, given, params, self._annotations.of_fields, self._default_float
        )
        return Specialization(self, arguments.specs(), arguments.default_float)

    def ir(self, target: str = "sm_80") -> PtxModule:
        """Return the kernel as a module, not yet validated, for contiguous and aligned arrays."""
        return self.specialize().ir(target)

    def ptx(self, target: str = "sm_80", *, annotate: bool = False) -> str:
        """Return validated PTX. `annotate` puts each Python line above its instructions."""
        return self.specialize().ptx(target, annotate=annotate)

    @functools.cached_property
    def _rules(self) -> list[Rule]:
        return [self._annotations.of_parameter(p) for p in self.__signature__.parameters.values()]

    def _trace(self, specs: Specs, **options: Any) -> Traced:
        with _compile_lock:
            options.update(cluster=self._cluster, min_blocks=self._min_blocks)
            settings = Options(block=self._block, fma=self._fma, **options)
            return trace(self._function, specs, settings, self.__signature__)

    def _module(self, specs: Specs, default_float: ScalarType, target: str) -> PtxModule:
        return self._traced_for(specs, default_float, target).module

    def _traced_for(
        self, specs: Specs, default_float: ScalarType, target: str, numpy_types: bool = False
    ) -> Traced:
        key = specs, default_float, Target(target), numpy_types
        traced = self._traced.get(key)
        if traced is None or not traced.unchanged():
            options = {"default_float": default_float, "numpy_types": numpy_types}
            traced = self._traced[key] = self._trace(specs, target=key[2], **options)
        return traced

    def _arguments(self, values: tuple[Any, ...]) -> Arguments:
        self._refuse_inside_a_kernel(values)
        given = zip(self.__signature__.parameters, self._rules, values, strict=True)
        try:
            return Arguments(given, self._annotations.of_fields, self._default_float)
        except ArgumentError as error:
            raise ArgumentError(f"{self.__name__}: {error}") from None

    def _launch(self, setup: Setup, grid: Dim3, values: tuple[Any, ...]) -> Wrapper | None:
        return self._launch_bound(setup, grid, self._arguments(values))

    def _launch_bound(self, setup: Setup, grid: Dim3, arguments: Arguments) -> Wrapper | None:
        return launch(
            TracedBinding(arguments, functools.partial(self._compile, arguments)), setup, grid
        )

    def _asks_for_checks(self) -> bool:
        return self._check or os.environ.get("KAIO_CHECK", "") not in ("", "0")

    def _compile(self, arguments: Arguments, device: DeviceState, distinct: bool) -> Compiled:
        checked = self._asks_for_checks() or (
            device._backend.stops_at_faults and active_probe.get() is None
        )
        specs = arguments.specs()
        key = specs, arguments.default_float, device, checked, distinct
        if (compiled := self._compiled.get(key)) and compiled.is_current():
            return compiled
        with _compile_lock:
            if (compiled := self._compiled.get(key)) and compiled.is_current():
                return compiled  # another thread was quicker
            traced = self._trace(
                specs,
                target=device._backend.info.target,
                default_float=arguments.default_float,
                checked=checked,
                distinct=distinct,
            )
            traced.module.validate()
            image = device._cached_image(emit_ptx(traced.module, line_info=True))
            (entry,) = traced.module.kernels
            assert isinstance(entry.interface, Signature)
            executable = Executable(device, image, entry, traced.module, checked)
            compiled = Compiled(executable, entry.interface, traced.unchanged)
            self._compiled[key] = compiled
            return compiled


class Specialization:
    """A kernel with all its types and constants decided."""

    def __init__(self, kernel: Kernel, specs: Specs, default_float: ScalarType) -> None:
        self._module = functools.partial(kernel._module, specs, default_float)

    def ir(self, target: str = "sm_80") -> PtxModule:
        """Return the kernel as a module, not yet validated."""
        return self._module(target)

    def ptx(self, target: str = "sm_80", *, annotate: bool = False) -> str:
        """Return validated PTX. `annotate` puts each Python line above its instructions."""
        module = self._module(target)
        module.validate()
        return emit_ptx(module, annotate=annotate)


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *,
    block: Dims | None = None,
    cluster: Dims | None = None,
    min_blocks: int | None = None,
    default_float: Any = None,
    fma: bool = True,
    check: bool = False,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    block: Dims | None = None,
    cluster: Dims | None = None,
    min_blocks: int | None = None,
    default_float: Any = None,
    fma: bool = True,
    check: bool = False,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel of a Python function. Nothing is compiled until it is launched.

    `block` and `cluster` fix those shapes at compile time. `min_blocks` limits the registers so
    that a multiprocessor holds that many blocks. `default_float` is f32 or f64, the type of
    floats that meet no typed value. `fma=False` keeps products and sums apart. `check=True` has
    a GPU check indices and divisions, as the simulator does.
    """
    shape = None if block is None else as_block(block)
    group = None if cluster is None else as_cluster(cluster)
    if min_blocks is not None and (type(min_blocks) is not int or min_blocks < 1 or not shape):
        raise InvalidConfigError(
            f"min_blocks must be an int, 1 or more, and needs block=... too: it is {min_blocks!r}"
        )
    chosen = None if default_float is None else scalar_type(default_float)
    if chosen not in (None, f32, f64):
        raise ArgumentError(f"default_float must be f32 or f64, not {chosen}")

    def decorate(function: Callable[..., Any]) -> Kernel:
        return Kernel(function, shape, chosen, bool(fma), bool(check), group, min_blocks)

    return decorate if function is None else decorate(function)
