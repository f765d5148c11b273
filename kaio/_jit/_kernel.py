"""`@kaio.kernel`: specialises a Python function on its arguments, compiles it and launches it."""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from numpy.typing import DTypeLike

from kaio._errors import ArgumentError, CompileError, InvalidConfigError
from kaio._jit._dependent import prepared_for_overlap
from kaio._jit._variants import VariantCache
from kaio._types._annotations import Annotations, Rule
from kaio._types._dtypes import ScalarType, f32, f64, scalar_type
from kaio._types._signature import Overlap, Spec
from kaio._types._sizes import SizeClasses, SizeOf
from kaio.dsl._core._builder import Options
from kaio.dsl._rewrite._source import remember_source
from kaio.dsl._trace import Traced, are_traced, trace
from kaio.emit import emit_ptx
from kaio.ir import PtxModule, Target
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._backends._profiling import active_probe
from kaio.runtime._launch._arguments import Arguments
from kaio.runtime._launch._classes import classify, example_classes
from kaio.runtime._launch._config import Dims, Setup, as_block, as_cluster, as_dims, as_grid
from kaio.runtime._launch._executable import Executable, Wrapper
from kaio.runtime._launch._general import launch
from kaio.runtime._launch._launchable import Launchable, is_plain
from kaio.runtime._launch._launcher import Launcher
from kaio.runtime._launch._traced import Compiled, TracedBinding
from kaio.runtime._queue._device_state import DeviceState

Specs = tuple[tuple[str, Spec], ...]

#: The default block of `over`, for one, two and three axes. With 256 threads, a block fits on a
#: multiprocessor however many registers the kernel uses.
COVERING_BLOCKS = ((256, 1, 1), (32, 8, 1), (32, 4, 2))
_CACHED_SPECIALISATIONS = 2048

# One trace runs at a time, since tracing saves and restores the Python objects that a kernel can
# reach, and kernels may share those.
_compile_lock = threading.RLock()


class Kernel(Launchable):
    """A Python function that runs on a device, as `@kaio.kernel` returns it.

    Launch it with `k[grid, block](...)`, `k.over(n)(...)` or `k.configure(...)(...)`. A grid or a
    block is an int, or a tuple of up to three for x, y and z.

    It is compiled at its first launch, and again for other dtypes, ranks, layouts or constants, for
    sizes or integers of another class, or when a global or closure value that it reads has changed.
    It can be pickled.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        block: Dim3 | None,
        default_float: ScalarType | None,
        fma: bool,
        check: bool,
        cluster: Dim3 | None = None,
        min_blocks: int | None = None,
        any_size: bool = False,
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
        self._any_size = any_size
        self._options = block, default_float, fma, check, cluster, min_blocks, any_size
        self._compiled = VariantCache[Compiled](_CACHED_SPECIALISATIONS)
        self._traced = VariantCache[Traced](_CACHED_SPECIALISATIONS)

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
        """Make a launcher with enough blocks for a number of threads.

        The block is the one that the kernel declares, or else 256, (32, 8) or (32, 4, 2) for one,
        two or three axes. The grid is rounded up to whole blocks and clusters, so the kernel must
        check its index.

        Args:
            n: The number of threads: an int, or a tuple of up to three for x, y and z.

        Returns:
            A launcher, to be called with the kernel's arguments.

        Raises:
            InvalidConfigError: `n` is malformed, or needs too large a grid.
        """
        plain = type(n) is int or is_plain(n)
        launcher = self._launchers.get((n,)) if plain else None
        if launcher is None:
            x, y, z = as_dims(n, "number of threads")
            block = self._block or COVERING_BLOCKS[len(n) - 1 if isinstance(n, tuple) else 0]
            axes = zip((x, y, z), block, self._cluster or (1, 1, 1), strict=True)
            grid = as_grid(tuple([-(-n // (size * group)) * group for n, size, group in axes]))
            launcher = self._launcher(grid, Setup(block), (n,) if plain else None)
        return launcher

    def specialize(self, /, **params: object) -> "Specialization":
        """Fix the types and constants that the annotations leave open, to get PTX without a launch.

        Args:
            **params: For each such parameter, a `Const`'s value, a type such as `f16` or
                `Array2D[f16]`, or an example argument. Arrays count as contiguous and aligned,
                unless an example is not.

        Returns:
            An object with `ptx` and `ir` methods.

        Raises:
            ArgumentError: There is no such parameter, or a value doesn't fit its annotation.
            CompileError: A parameter is still open.
        """
        from kaio._jit._examples import example_arguments

        parameters = self.__signature__.parameters.values()
        given = list(zip(parameters, self._rules, strict=True))
        arguments = example_arguments(
            self._function, given, params, self._annotations.of_fields, self._default_float
        )
        return Specialization(self, arguments)

    def ir(self, target: str = "sm_80", *, small: bool = False) -> PtxModule:
        """Compile to kaio's IR, for contiguous and aligned arrays. This needs no GPU.

        Args:
            target: The architecture to compile for.
            small: Give the variant that a launch gets if its sizes and integers are from 0 to
                2**30, and its shapes are those of any example arguments. By default the code is
                right for any.

        Returns:
            A module that holds this kernel. It is not yet validated.

        Raises:
            CompileError: The kernel can't be compiled, or needs `specialize` first.
            ValidationError: kaio does not know the target.
        """
        return self.specialize().ir(target, small=small)

    def ptx(self, target: str = "sm_80", *, annotate: bool = False, small: bool = False) -> str:
        """Compile to PTX, for contiguous and aligned arrays. This needs no GPU.

        Args:
            target: The architecture to compile for.
            annotate: Put each Python line in a comment above its instructions.
            small: Give the variant that a launch gets if its sizes and integers are from 0 to
                2**30, and its shapes are those of any example arguments. By default the code is
                right for any.

        Returns:
            Validated PTX.

        Raises:
            CompileError: The kernel can't be compiled, or needs `specialize` first.
            ValidationError: kaio does not know the target, or the code is not valid for it.
        """
        return self.specialize().ptx(target, annotate=annotate, small=small)

    @functools.cached_property
    def _rules(self) -> list[Rule]:
        return [self._annotations.of_parameter(p) for p in self.__signature__.parameters.values()]

    def _trace(self, specs: Specs, size_of: SizeOf, **options: Any) -> Traced:
        with _compile_lock:
            options.update(cluster=self._cluster, min_blocks=self._min_blocks)
            settings = Options(block=self._block, fma=self._fma, **options)
            return trace(self._function, specs, settings, self.__signature__, size_of)

    def _traced_for(
        self,
        specs: Specs,
        default_float: ScalarType,
        size_of: SizeOf,
        target: str,
        numpy_types: bool = False,
        sizes: SizeClasses | None = None,
    ) -> Traced:
        key = specs, default_float, Target(target), numpy_types, sizes
        traced = next((t for t in self._traced.matches(key, size_of) if t.unchanged()), None)
        if traced is None:
            options = {"default_float": default_float, "numpy_types": numpy_types, "sizes": sizes}
            traced = self._trace(specs, size_of, target=key[2], **options)
            traced = traced._replace(module=prepared_for_overlap(traced.module, False))
            self._traced.add(key, traced.signature, traced)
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
        threads = grid[0] * setup.block[0]
        compile_for = functools.partial(self._compile, arguments, threads, setup.dependent)
        return launch(TracedBinding(arguments, compile_for), setup, grid)

    def _asks_for_checks(self) -> bool:
        return self._check or os.environ.get("KAIO_CHECK", "") not in ("", "0")

    def _compile(
        self,
        arguments: Arguments,
        threads_along_x: int,
        dependent: bool,
        device: DeviceState,
        overlap: Overlap,
    ) -> Compiled:
        dependent = dependent and device._backend.has_dependent_launch
        checked = self._asks_for_checks() or (
            device._backend.stops_at_faults and active_probe.get() is None
        )
        specs = arguments.specs()
        sizes = None if self._any_size else classify(arguments, threads_along_x)
        large = sizes and (sizes.arrays, sizes.grid)
        key = specs, arguments.default_float, device, checked, overlap, large, dependent
        for compiled in self._compiled.matches(key, arguments.size_of):
            if compiled.serves(sizes):
                return compiled
        with _compile_lock:
            earlier = None
            for compiled in self._compiled.matches(key, arguments.size_of):
                if compiled.serves(sizes):
                    return compiled  # another thread compiled it while this one waited
                earlier = compiled.signature.sizes
            # These classes only ever widen, so numbers that vary soon stop recompiling.
            if earlier and sizes:
                sizes = earlier.widened_for(sizes)
            traced = self._trace(
                specs,
                arguments.size_of,
                target=device._backend.info.target,
                default_float=arguments.default_float,
                checked=checked,
                overlap=overlap,
                sizes=sizes,
            )
            traced = traced._replace(module=prepared_for_overlap(traced.module, dependent))
            traced.module.validate()
            image = device._cached_image(emit_ptx(traced.module, line_info=True))
            (entry,) = traced.module.kernels
            executable = Executable(device, image, entry, traced.module, checked)
            compiled = Compiled(executable, traced.signature, traced.unchanged)
            self._compiled.add(key, traced.signature, compiled)
            return compiled


class Specialization:
    """A kernel with all its types and constants fixed, as `Kernel.specialize` returns it."""

    def __init__(self, kernel: Kernel, arguments: Arguments) -> None:
        self._traced = functools.partial(
            kernel._traced_for, arguments.specs(), arguments.default_float, arguments.size_of
        )
        self._small = None if kernel._any_size else example_classes(arguments)

    def ir(self, target: str = "sm_80", *, small: bool = False) -> PtxModule:
        """Compile to kaio's IR. This needs no GPU.

        Args:
            target: The architecture to compile for.
            small: Give the variant that a launch gets if its sizes and integers are from 0 to
                2**30, and its shapes are those of any example arguments. By default the code is
                right for any.

        Returns:
            A module that holds this kernel. It is not yet validated.

        Raises:
            CompileError: The kernel can't be compiled.
            ValidationError: kaio does not know the target.
        """
        return self._traced(target, sizes=self._small if small else None).module

    def ptx(self, target: str = "sm_80", *, annotate: bool = False, small: bool = False) -> str:
        """Compile to PTX. This needs no GPU.

        Args:
            target: The architecture to compile for.
            annotate: Put each Python line in a comment above its instructions.
            small: Give the variant that a launch gets if its sizes and integers are from 0 to
                2**30, and its shapes are those of any example arguments. By default the code is
                right for any.

        Returns:
            Validated PTX.

        Raises:
            CompileError: The kernel can't be compiled.
            ValidationError: kaio does not know the target, or the code is not valid for it.
        """
        module = self.ir(target, small=small)
        module.validate()
        return emit_ptx(module, annotate=annotate)


@overload
def kernel(function: Callable[..., object], /) -> Kernel: ...
@overload
def kernel(
    *,
    block: Dims | None = None,
    cluster: Dims | None = None,
    min_blocks: int | None = None,
    default_float: DTypeLike | None = None,
    fma: bool = True,
    check: bool = False,
    any_size: bool = False,
) -> Callable[[Callable[..., object]], Kernel]: ...
def kernel(
    function: Callable[..., object] | None = None,
    /,
    *,
    block: Dims | None = None,
    cluster: Dims | None = None,
    min_blocks: int | None = None,
    default_float: DTypeLike | None = None,
    fma: bool = True,
    check: bool = False,
    any_size: bool = False,
) -> Kernel | Callable[[Callable[..., object]], Kernel]:
    """Make a kernel of a Python function, as `@kaio.kernel` or `@kaio.kernel(block=256)`.

    Nothing is compiled until the kernel is launched or asked for its PTX.

    Args:
        function: The code that each thread runs. Its annotations say what it accepts.
        block: Fix the block's shape at compile time. A launch can then use no other.
        cluster: Run the blocks in clusters of this shape. It needs sm_90 or later.
        min_blocks: Limit the registers so that a multiprocessor can hold this many blocks. It needs
            `block`.
        default_float: `f32` or `f64`, the type of floats that meet no typed value, such as `i / n`.
            By default it is `f64` if an argument is, and otherwise `f32`.
        fma: If False, a product and a sum are never fused into one rounding.
        check: If True, a GPU checks indices and divisions as the simulator does. Each launch then
            waits, so that it can raise the error.
        any_size: If True, one variant serves all sizes, grids and integers. By default small ones
            get a faster variant, and the first launch with large ones compiles another.

    Returns:
        The kernel, or a decorator that makes it if `function` is left out.

    Raises:
        CompileError: `function` is not a Python function.
        InvalidConfigError: `block`, `cluster` or `min_blocks` is invalid.
        ArgumentError: `default_float` is not `f32` or `f64`.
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
        return Kernel(
            function, shape, chosen, bool(fma), bool(check), group, min_blocks, bool(any_size)
        )

    return decorate if function is None else decorate(function)
