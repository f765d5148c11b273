"""Puts a call of an operator into the program that JAX is tracing, with its derivative."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.extend.backend
import numpy as np

from kaio._errors import ArgumentError, type_name
from kaio._operators._arrays import kept
from kaio._operators._functions import require_current, require_unchanged
from kaio._operators._jax._calls import call, is_array, layout
from kaio._operators._jax._primitive import Rules
from kaio._operators._jax._sharding import as_gradient
from kaio._operators._operator import Effects, Named, Operator, Options
from kaio._operators._trees import Skeleton, by_path, unflatten
from kaio._operators._views import Result, View
from kaio._types._signature import ConstSpec
from kaio.ir import Target
from kaio.runtime import Device
from kaio.runtime._arrays._adapters import adapter_for


class _Jax:
    leaf_types = frozenset[type]()

    def view(self, slot: int, value: Any, what: str) -> View | None:
        if _has_layout(value):
            return View.dense(slot, *layout(value, what))
        if adapter_for(value) is not None:
            raise ArgumentError(
                f"{what} is a {type_name(value)}, which JAX can't follow: pass an array of JAX "
                "or NumPy"
            )
        return None

    def number_type(self, value: Any) -> None:
        """Return None, since JAX traces a number as an array with no axes."""

    def fixed(self, value: Any) -> Any:
        return value

    def kind(self, value: Any) -> object:
        if not _has_layout(value):
            # Each new number is traced, so that one out of range is refused before XLA runs.
            return ConstSpec(value) if isinstance(value, int | float | np.generic) else type(value)
        return value.dtype, len(value.shape), jax.config.jax_enable_x64, self.target(())

    def target(self, values: Sequence[Any]) -> Target:
        """Ask JAX for the GPU's target. Opening GPU 0 to ask would take memory in every process."""
        device = jax.extend.backend.get_default_device()
        if device.platform == "cpu":
            return Device().info().target
        return Target.for_device(*map(int, device.compute_capability.split(".")))

    def empty(self, result: Result, arguments: Sequence[Any]) -> Any:
        return result

    def empty_like(self, value: Any) -> Any:
        return jax.ShapeDtypeStruct(value.shape, value.dtype) if is_array(value) else value


JAX = _Jax()
#: The name of the op whose gradient the present calls compute.
_deriving = ContextVar[str | None]("deriving", default=None)
#: The tests of what users' kernels captured when they were traced. A compiled program follows a
#: later change, but one before its first run may be a loop's variable, which differs by call.
_not_yet_run = set[Callable[[], bool]]()


def apply(operator: Operator, given: Named, options: Options = ()) -> Sequence[Any]:
    """Call an operator. Return its outputs, and then a new array for each argument it writes."""
    skeleton, leaves = by_path(given)
    arrays = {path: jax.numpy.asarray(kept(x)) for path, x in leaves.items() if is_array(x)}
    others, part_of = leaves | dict.fromkeys(arrays), _deriving.get()

    def rebuild(arrays: Named) -> Any:
        return unflatten(skeleton, (others | arrays).values())

    if operator.backward is None:
        function = jax.custom_jvp(lambda x: _run(operator, rebuild(x), options))
        function.defjvp(functools.partial(_refuse_derivative, operator, part_of))
    else:
        function = _differentiable(operator, options, rebuild, [*arrays])
        if jax.sharding.get_abstract_mesh().manual_axes:
            function = jax.jit(function)  # outside jit, shard_map refuses symbolic zeros
    splitting = operator.splitting
    if splitting is None or not any(isinstance(x, jax.core.Tracer) for x in arrays.values()):
        made: Sequence[Any] = function(arrays)
        return made
    # Check the call as one sample sees it, since a batch may pass for a valid call of another rank.
    paths, outputs = [*arrays], [*operator.infer_outputs(rebuild(arrays), options, JAX)]

    def named(values: Sequence[Any]) -> Named:
        return dict(zip(paths, values, strict=True))

    def batch(values: Sequence[Any], is_mapped: Sequence[bool]) -> Sequence[Any] | None:
        mapped, call = [*itertools.compress(paths, is_mapped)], functools.partial(apply, operator)
        with _derivative_of(part_of):
            return splitting.batch(call, rebuild(named(values)), mapped, outputs, options)

    return Rules(
        operator.name,
        lambda *values: _run(operator, rebuild(named(values)), options),
        lambda *values: function(named(values)),
        batch,
    ).bind(*arrays.values())


@contextlib.contextmanager
def _derivative_of(name: str | None) -> Iterator[None]:
    token = _deriving.set(name)
    try:
        yield
    finally:
        _deriving.reset(token)


def _refuse_derivative(operator: Operator, part_of: str | None, *_: Any) -> None:
    if part_of:
        raise ArgumentError(
            f"{part_of} has no second derivative, since its gradient comes from a kernel that has "
            f"no backward: {operator.backward_advice}write that step with JAX's own operations"
        )
    raise ArgumentError(
        f"{operator.name} has no backward, so JAX can't differentiate it: "
        f"{operator.backward_advice}pass its inputs through jax.lax.stop_gradient"
    )


def _differentiable(
    operator: Operator, options: Options, rebuild: Any, paths: list[str], needs_grad: bool = False
) -> Any:
    """Return a function of the arrays at `paths`, with the backward as its derivative."""
    backward = operator.backward
    assert backward is not None
    function = jax.custom_vjp(lambda x: _run(operator, rebuild(x), options, needs_grad))

    def forward(primals: Named) -> Any:
        values = {path: each.value for path, each in primals.items()}
        wanted = {path: jax.typeof(x.value) for path, x in primals.items() if x.perturbed}
        if backward.forward:
            with _derivative_of(operator.name):
                outputs = backward.forward(rebuild(values), frozenset(wanted), *options)
            made = [outputs[name] for name in backward.outputs]
        else:
            # Use the differentiable form here too, so that second derivatives work.
            if operator.splitting is None:
                made = _differentiable(operator, options, rebuild, paths, needs_grad=True)(values)
            else:
                made = [*apply(operator, rebuild(values), options)]
            outputs = dict(zip(backward.outputs, made, strict=False))
        skeleton, saved = by_path(backward.saved(rebuild(values) | outputs, options, wanted))
        arrays = {path: each for path, each in saved.items() if is_array(each)}
        finish = functools.partial(pull_back, skeleton, saved | dict.fromkeys(arrays), wanted)
        return made, jax.tree_util.Partial(lambda *rest: finish(*rest), arrays)

    def pull_back(skeleton: Skeleton, others: Any, wanted: Any, arrays: Any, given: Any) -> Any:
        require_current(operator.name, options)
        gradients = [*map(_dense, given[: len(backward.outputs)])]
        shapes = {path: each.shape for path, each in wanted.items()}
        with _derivative_of(operator.name):
            saved = unflatten(skeleton, (others | arrays).values())
            found = backward(gradients, saved, options, shapes)
        typed = {
            path: as_gradient(each, wanted[path])
            for path, each in zip(wanted, found, strict=True)
            if each is not None
        }
        return (dict.fromkeys(paths) | typed,)

    function.defvjp(forward, lambda finish, given: finish(given), symbolic_zeros=True)
    return function


def _run(operator: Operator, given: Named, options: Options, needs_grad: bool = False) -> list[Any]:
    require_current(name := operator.name, options)
    outputs = operator.infer_outputs(given, options, JAX)
    # Keep an op's Result as it is. Its kernels write 64-bit types, which `layout` would narrow to
    # JAX's 32 bits.
    exact = {path: output for path, output in outputs.items() if type(output) is Result}
    for path, output in outputs.items():
        if not (path in exact or _has_layout(output)):
            raise ArgumentError(
                f"{name}: the output {path!r} must be a jax.ShapeDtypeStruct or an array, not a "
                f"{type_name(output)}"
            )
    named = given | outputs | dict.fromkeys(exact)
    skeleton, leaves = by_path(named)
    layouts = exact | {
        path: layout(leaf, f"{name}: argument {path!r}")
        for path, leaf in leaves.items()
        if _has_layout(leaf)
    }
    effects = _effects(operator, named, layouts)
    in_place = [path for path in layouts if path in effects.written and path not in outputs]
    if not (results := [*outputs, *in_place]):
        raise ArgumentError(f"{name} writes no array, so JAX would never run it")
    for path in in_place if needs_grad else ():
        if layouts[path].dtype.is_float:
            raise operator.in_place_error(path)
    inputs = [path for path in layouts if is_array(leaves[path])]
    others = leaves | dict.fromkeys(layouts)
    _not_yet_run.add(is_current := effects.is_current)

    def work(read: list[Any], made: list[Any]) -> None:
        require_current(name, options)
        if is_current in _not_yet_run:
            require_unchanged(name, is_current())
            _not_yet_run.discard(is_current)
        arrays = dict(zip(inputs + results, read + made, strict=True))
        operator.run(unflatten(skeleton, (others | arrays).values()), options)

    key = operator, skeleton, tuple(inputs), tuple(results), ConstSpec((*others.values(), options))
    aliases = {inputs.index(path): at for at, path in enumerate(results) if path in inputs}
    read, made = [leaves[path] for path in inputs], [layouts[path] for path in results]
    return call(name, (key, is_current), work, read, made, aliases)


def _effects(operator: Operator, named: Named, layouts: dict[str, Result]) -> Effects:
    try:
        return operator.effects(named, JAX)
    except ArgumentError as error:
        for path, (_, shape) in layouts.items():
            if not shape and f"argument {path!r}" in str(error):
                raise ArgumentError(
                    f"{operator.name}: argument {path!r} is a JAX array with no axes, and a "
                    "launch needs its scalars on the host: pass a Python number, which "
                    "jax.jit keeps if it is in static_argnames, or take an array in the kernel"
                ) from error
        raise


def _has_layout(value: Any) -> bool:
    return is_array(value) or isinstance(value, jax.ShapeDtypeStruct)


def _dense(gradient: Any) -> Any:
    if not isinstance(gradient, jax.custom_derivatives.SymbolicZero):
        return gradient
    if gradient.dtype == jax.dtypes.float0:
        return np.zeros(gradient.shape, gradient.dtype)
    return as_gradient(jax.numpy.zeros(gradient.shape, gradient.dtype), gradient.aval)
