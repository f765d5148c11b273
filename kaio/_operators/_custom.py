"""The operator that `custom_op` makes of a user's kernel."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from kaio._cache import BoundedDict
from kaio._errors import ArgumentError, InvalidConfigError
from kaio._jit._kernel import Kernel
from kaio._operators._backward import Backward
from kaio._operators._derived import DerivedBackward
from kaio._operators._operator import Effects, Framework, Named, Operator, Options
from kaio._operators._trees import Skeleton, flatten, paths, unflatten
from kaio._tuning._autotune._fit import Misfit, fitting
from kaio._tuning._autotune._tuned import TunedKernel
from kaio._tuning._autotune._variants import Names
from kaio._types._binder import Binder
from kaio._types._signature import VECTOR_BYTES, ConstSpec
from kaio._types._sizes import Axis, SizeOf, capped
from kaio.runtime._launch._config import Dims
from kaio.runtime._launch._launchable import is_plain

#: A size, or a function of the arguments that gives one.
Size = Dims | Callable[[Any], Dims]
#: For each output, the argument that it is like, or a function of the arguments that makes it.
Outputs = Mapping[str, str | Callable[[Any], Any]]

_CACHED_CALLS = 1024


class Launch(NamedTuple):
    over: Size | None
    grid: Size | None
    block: Dims | None
    cluster: Dims | None
    shared_bytes: int | Callable[[Any], int] | None
    cooperative: bool
    dependent: bool = False


class _Traced(NamedTuple):
    effects: Effects
    #: The sizes that the kernel was compiled for.
    fixed_sizes: dict[Axis, int]


class KernelOperator(Operator):
    backward_advice = 'give custom_op a backward=, such as "auto", or '

    def __init__(
        self,
        kernel: Any,
        launch: Launch,
        outputs: Outputs | None,
        backward: Callable[..., Any] | str | None,
        deterministic: bool = False,
    ) -> None:
        if not isinstance(kernel, Kernel | TunedKernel):
            raise ArgumentError(
                f"custom_op takes a function made by @kaio.kernel or @kaio.autotune, not {kernel!r}"
            )
        super().__init__(kernel.__name__, None)
        self.kernel, self.launch = kernel, launch
        whole = kernel.__signature__ if isinstance(kernel, Kernel) else kernel._tuner.signature
        self._parameters = [*whole.parameters]
        self._keywords = [p.name for p in whole.parameters.values() if p.kind is p.KEYWORD_ONLY]
        self._positional = self._parameters[: len(self._parameters) - len(self._keywords)]
        self._check_launch()
        self.outputs = self._checked_outputs(outputs)
        #: The kernel's signature, without the outputs.
        self.signature = inspect.Signature(
            [each for each in whole.parameters.values() if each.name not in self.outputs]
        )
        advice = f". The op makes {', '.join(self.outputs)} itself" * bool(self.outputs)
        self._binder = Binder(self.name, self.signature, advice)
        self.has_output_functions = any(map(callable, self.outputs.values()))
        self._launchers = BoundedDict[Any, Callable[..., None]](_CACHED_CALLS)
        #: For each kind of call, the positions of the leaves that are compile-time constants.
        self._constant_places = BoundedDict[Any, list[int]](_CACHED_CALLS)
        self._traces = BoundedDict[Any, _Traced](_CACHED_CALLS)
        self._deterministic = deterministic
        if backward == "auto":
            self.backward = DerivedBackward(self, deterministic)
        elif deterministic:
            raise ArgumentError(f'{self.name}: deterministic= goes with backward="auto"')
        elif isinstance(backward, str):
            raise ArgumentError(
                f'{self.name}: backward must be a function or "auto", not {backward!r}'
            )
        elif backward is not None:
            self.backward = Backward(self.name, backward, self.outputs)
            self.backward.check_names(self._parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        backward = self.backward and self.backward.function
        return KernelOperator, (
            self.kernel,
            self.launch,
            self.outputs,
            backward,
            self._deterministic,
        )

    def _check_launch(self) -> None:
        over, grid, *settings = self.launch
        if (over is None) == (grid is None):
            raise InvalidConfigError(
                f"{self.name} needs either over=, a number of threads, or grid=, a number of "
                "blocks. Each may be a function of the arguments, as in over=lambda c: len(c.x)"
            )
        if over is not None and any(settings):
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

    def bind(self, args: tuple[Any, ...], kwargs: Named) -> Named:
        """Return the caller's arguments by name, with the defaults."""
        return dict(zip(self._binder.names, self._binder.bind(args, kwargs), strict=False))

    def infer_outputs(self, given: Named, options: Options, framework: Framework) -> Named:
        return {
            name: framework.empty_like(given[how]) if type(how) is str else how(Names(given))
            for name, how in self.outputs.items()
        }

    def effects(self, named: Named, framework: Framework) -> Effects:
        leaves = [*named.values()]
        skeleton: Skeleton = dict, (*named,), (None,) * len(leaves)
        if not framework.leaf_types.issuperset(map(type, leaves)):
            skeleton = flatten(named, leaves := [])
        kind = skeleton, *map(framework.kind, leaves)

        def key(places: list[int]) -> Any:
            return kind, *[ConstSpec(framework.fixed(leaves[at])) for at in places]

        try:
            traced = self._traces[key(self._constant_places[kind])]
        # A TypeError is an unhashable constant, which tracing explains.
        except (KeyError, TypeError):
            traced = None
        if traced and traced.fixed_sizes:
            size_of = _sizes(dict(zip(paths(skeleton), leaves, strict=True)), framework)
            traced = traced if all(size_of(k) == n for k, n in traced.fixed_sizes.items()) else None
        if traced is None or not traced.effects.is_current():
            found = dict(zip(paths(skeleton), leaves, strict=True))
            traced = self._trace(skeleton, found, framework)
            places = [at for at, path in enumerate(found) if path in traced.effects.constant]
            self._constant_places[kind], self._traces[key(places)] = places, traced
        return traced.effects

    def _trace(self, skeleton: Skeleton, leaves: Named, framework: Framework) -> _Traced:
        """Trace the kernel, in each configuration if it has several, to see what it writes."""
        stand_ins = {path: self._stand_in(path, x, framework) for path, x in leaves.items()}
        # Only symbolic numbers that are passed to a Const must be made concrete. Bind the arguments
        # once to find out which those are.
        kernel, values = self._variants(unflatten(skeleton, stand_ins.values()))[0]
        constant = frozenset(leaves) - {leaf.path for leaf in kernel._arguments(values).leaves}
        stand_ins |= {path: framework.fixed(leaves[path]) for path in constant}
        target, found, misfits = framework.target([*leaves.values()]), [], []
        for kernel, values in self._variants(unflatten(skeleton, stand_ins.values())):
            try:
                with contextlib.nullcontext() if kernel is self.kernel else fitting():
                    arguments = kernel._arguments(values)
                    kinds = arguments.specs(), arguments.default_float
                    found.append(kernel._traced_for(*kinds, _sizes(leaves, framework), target))
            except Misfit as misfit:
                misfits.append(misfit)
        if not found:
            raise InvalidConfigError(f"no configuration of {self.name} fits: {misfits[0]}")
        written = frozenset[str]().union(*(each.signature.written for each in found))
        fixed = dict(size for each in found for size in each.signature.fixed_sizes)
        return _Traced(Effects(written, constant, is_current=found[0].unchanged), fixed)

    def _stand_in(self, path: str, leaf: Any, framework: Framework) -> Any:
        """Return a concrete value of a tracer's type, for tracing the kernel."""
        if view := framework.view(0, leaf, f"{self.name}: argument {path!r}"):
            return np.broadcast_to(
                np.zeros((), view.dtype.dtype), (VECTOR_BYTES,) * len(view.shape)
            )
        number = framework.number_type(leaf)
        return leaf if number is None else number()

    def _variants(self, named: dict[str, Any]) -> list[tuple[Kernel, tuple[Any, ...]]]:
        values = tuple(named[name] for name in self._parameters)
        if isinstance(self.kernel, Kernel):
            return [(self.kernel, values)]
        return [(each.kernel, each.values(values)) for each in self.kernel._tuner._made]

    def run(self, named: Named, options: Options) -> None:
        over, grid, _, _, shared_bytes, _, _ = self.launch
        size: Any = grid if over is None else over
        if isinstance(self.kernel, TunedKernel):  # a tuned launcher calls the size functions itself
            key: Any = ()
        else:
            size = size(Names(named)) if callable(size) else size
            shared_bytes = shared_bytes(Names(named)) if callable(shared_bytes) else shared_bytes
            key = (size, shared_bytes) if is_plain(size) and is_plain(shared_bytes or 0) else None
        if (launcher := self._launchers.get(key)) is None:
            launcher = self._launcher(size, shared_bytes)
            if key is not None:
                self._launchers[key] = launcher
        keywords = {name: named[name] for name in self._keywords} if self._keywords else {}
        launcher(*[named[name] for name in self._positional], **keywords)

    def _launcher(self, size: Any, shared_bytes: Any) -> Callable[..., None]:
        over, _, block, cluster, _, cooperative, dependent = self.launch
        if over is not None:
            return self.kernel.over(size)
        settings = {} if shared_bytes is None else {"shared_bytes": shared_bytes}
        return self.kernel.configure(
            size, block, cluster=cluster, cooperative=cooperative, dependent=dependent, **settings
        )


def _sizes(leaves: Named, framework: Framework) -> SizeOf:
    """Return the real sizes of the arrays that stand-ins replace. Asking fixes a symbolic one."""

    def size_of(axis: Axis) -> int | None:
        view = framework.view(0, leaves.get(axis[0]), axis[0])
        return capped(view.shape[axis[1]]) if view and axis[1] < len(view.shape) else None

    return size_of


class BaseCustomOp:
    """The base of torch's and JAX's custom ops. It copies the kernel's name, and can be pickled."""

    def __init__(self, operator: KernelOperator) -> None:
        self.__name__, self.__doc__ = operator.name, operator.kernel.__doc__
        self.__signature__, self._operator = operator.signature, operator

    def backward_ptx(self, /, *args: Any, target: str = "sm_80", **kwargs: Any) -> str:
        """Return the PTX of the derived backward, with each line of Python above its instructions.

        Args:
            *args: Example arguments of the op. Every array of floats among them gets a gradient.
            target: The architecture to compile for.
            **kwargs: More of the op's arguments.

        Returns:
            Validated PTX. It is the backward that a call with these arguments runs. Its parameters
            are the kernel's, then an array of zeros for each of those gradients, and then the
            gradient of each output of floats.

        Raises:
            ArgumentError: If the op was not made with `backward="auto"`.
            CompileError: If no backward can be derived.
        """
        operator = self._operator
        if not isinstance(operator.backward, DerivedBackward):
            raise ArgumentError(f'{operator.name} was not made with backward="auto"')
        return operator.backward.ptx(operator.bind(args, kwargs), target)

    def __repr__(self) -> str:
        return f"<{type(self).__module__} op {self.__name__}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._operator,)
