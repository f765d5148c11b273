"""`kaio.jax.custom_op`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kaio._errors import ArgumentError
from kaio._operators._recipe import Launch, Outputs, Recipe, Size, stand_in
from kaio._operators._trees import Skeleton, flatten, paths, unflatten
from kaio._types._signature import ConstSpec
from kaio.jax._calls import call, default_target, is_array, layout, without_derivative
from kaio.jax._sharding import as_gradient
from kaio.runtime._arrays._describe import type_name
from kaio.runtime._launch._config import Dims


def custom_op(
    kernel: Any,
    *,
    over: Size | None = None,
    grid: Size | None = None,
    block: Dims | None = None,
    cluster: Dims | None = None,
    shared_bytes: int | Callable[[Any], int] | None = None,
    cooperative: bool = False,
    outputs: Outputs | None = None,
    backward: Callable[..., Any] | None = None,
) -> "CustomOp":
    """Make a kernel a pure function of JAX arrays, which works under jax.jit.

    `over`, `grid` and `shared_bytes` may be functions of the arguments, as in `lambda c: len(c.x)`.
    `outputs` names the parameters that the op makes. Each maps to the argument that it is like, or
    to a function that gives a jax.ShapeDtypeStruct or its first values. The op returns those, and
    then a new array for each argument that the kernel writes. `backward` takes the outputs'
    gradients and then any arguments by name, and returns a dict of the inputs' gradients.
    """
    launch = Launch(over, grid, block, cluster, shared_bytes, cooperative)
    return CustomOp(Recipe(kernel, launch, outputs, backward), kernel.__doc__)


class CustomOp:
    """Takes the kernel's arguments, without its outputs, and returns all that it writes."""

    def __init__(self, recipe: Recipe, doc: str | None) -> None:
        self.__name__, self.__doc__, self.__signature__ = recipe.name, doc, recipe.signature
        self._recipe = recipe

    def __repr__(self) -> str:
        return f"<JAX op {self.__name__}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        skeleton, leaves = _by_path(self._recipe.bind(args, kwargs))
        arrays = {path: jax.numpy.asarray(x) for path, x in leaves.items() if is_array(x)}
        others = leaves | dict.fromkeys(arrays)

        def named(arrays: dict[str, Any]) -> Any:
            return unflatten(skeleton, (others | arrays).values())

        if self._recipe.backward is None:
            advice = "give custom_op a backward=, or "
            function = without_derivative(self.__name__, lambda x: self._run(named(x)), advice)
        else:
            function = self._differentiable(named, [*arrays])
            if jax.sharding.get_abstract_mesh().manual_axes:
                function = jax.jit(function)  # outside jit, shard_map refuses symbolic zeros
        made = function(arrays)
        return made[0] if len(made) == 1 else tuple(made)

    def _differentiable(self, named: Any, array_paths: list[str], learns: bool = False) -> Any:
        backward, outputs = self._recipe.backward, self._recipe.outputs
        assert backward is not None
        function = jax.custom_vjp(lambda arrays: self._run(named(arrays), learns))

        def forward(primals: dict[str, Any]) -> Any:
            values = {path: each.value for path, each in primals.items()}
            # A second derivative differentiates this call too.
            made = self._differentiable(named, array_paths, learns=True)(values)
            known = named(values) | dict(zip(outputs, made, strict=False))
            skeleton, kept = _by_path({name: known[name] for name in backward.needs})
            arrays = {path: each for path, each in kept.items() if is_array(each)}
            wanted = {path: jax.typeof(x.value) for path, x in primals.items() if x.perturbed}
            finish = functools.partial(go_back, skeleton, kept | dict.fromkeys(arrays), wanted)
            return made, jax.tree_util.Partial(lambda *rest: finish(*rest), arrays)

        def go_back(skeleton: Skeleton, others: Any, wanted: Any, arrays: Any, given: Any) -> Any:
            gradients = [*map(_dense, given[: len(outputs)])]
            shapes = {path: each.shape for path, each in wanted.items()}
            found = backward(gradients, unflatten(skeleton, (others | arrays).values()), shapes)
            typed = {
                path: as_gradient(each, wanted[path])
                for path, each in zip(wanted, found, strict=True)
                if each is not None
            }
            return (dict.fromkeys(array_paths) | typed,)

        function.defvjp(forward, lambda finish, given: finish(given), symbolic_zeros=True)
        return function

    def _run(self, given: dict[str, Any], learns: bool = False) -> list[Any]:
        recipe = self._recipe
        outputs = recipe.make_outputs(given, _like)
        for name, output in outputs.items():
            if not (is_array(output) or isinstance(output, jax.ShapeDtypeStruct)):
                raise ArgumentError(
                    f"{self.__name__}: the output {name!r} must be a jax.ShapeDtypeStruct or an "
                    f"array, not a {type_name(output)}"
                )
        skeleton, leaves = _by_path(given | outputs)
        layouts = {
            path: layout(leaf, f"{self.__name__}: argument {path!r}")
            for path, leaf in leaves.items()
            if is_array(leaf) or path in outputs
        }
        written = self._written(skeleton, leaves, layouts)
        results = [*outputs, *(path for path in layouts if path in written - outputs.keys())]
        if not results:
            raise ArgumentError(f"{self.__name__} writes no array, so JAX would never run it")
        for path in results[len(outputs) :] if learns else ():
            if layouts[path][0].is_float:
                raise ArgumentError(
                    f"{self.__name__} writes into {path!r}, and a gradient can't pass through "
                    "that: name it in outputs="
                )
        inputs = [path for path in layouts if is_array(leaves[path])]
        others = leaves | dict.fromkeys(layouts)

        def work(read: list[Any], made: list[Any]) -> None:
            arrays = dict(zip(inputs + results, read + made, strict=True))
            recipe.launch(unflatten(skeleton, (others | arrays).values()))

        key = recipe, skeleton, tuple(inputs), tuple(results), ConstSpec(tuple(others.values()))
        aliases = {inputs.index(path): at for at, path in enumerate(results) if path in inputs}
        read, made = [leaves[path] for path in inputs], [layouts[path] for path in results]
        return call(self.__name__, key, work, read, made, aliases)

    def _written(self, skeleton: Skeleton, leaves: dict[str, Any], layouts: Any) -> frozenset[str]:
        for path, leaf in leaves.items():
            if path not in layouts and hasattr(leaf, "__dlpack__"):
                raise ArgumentError(
                    f"{self.__name__}: argument {path!r} is a {type_name(leaf)}, and a JAX op "
                    "takes arrays of JAX or NumPy"
                )
        stand_ins = {path: stand_in(dtype, len(shape)) for path, (dtype, shape) in layouts.items()}
        try:
            named = unflatten(skeleton, (leaves | stand_ins).values())
            return self._recipe.written(named, default_target()).paths
        except ArgumentError as error:
            for path, (_, shape) in layouts.items():
                if not shape and f"argument {path!r}" in str(error):
                    raise ArgumentError(
                        f"{self.__name__}: argument {path!r} is a JAX array with no axes, and a "
                        "launch needs its scalars on the host: pass a Python number, which "
                        "jax.jit keeps if it is in static_argnames, or take an array in the kernel"
                    ) from error
            raise


def _by_path(named: dict[str, Any]) -> tuple[Skeleton, dict[str, Any]]:
    leaves: list[Any] = []
    skeleton = flatten(named, leaves)
    return skeleton, dict(zip(paths(skeleton), leaves, strict=True))


def _like(model: Any) -> Any:
    return jax.ShapeDtypeStruct(model.shape, model.dtype) if is_array(model) else model


def _dense(gradient: Any) -> Any:
    if not isinstance(gradient, jax.custom_derivatives.SymbolicZero):
        return gradient
    if gradient.dtype == jax.dtypes.float0:
        return np.zeros(gradient.shape, gradient.dtype)
    return as_gradient(jax.numpy.zeros(gradient.shape, gradient.dtype), gradient.aval)
