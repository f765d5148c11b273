"""The primitive that stands for a call of an op in JAX's programs.

A bare `custom_vjp` would do for gradients. But `jax.vmap` maps its backward sample by sample, which
would make a gradient of each weight for every sample. A primitive is batched before it is
differentiated.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Function = Callable[..., Sequence[Any]]


class Rules:
    """Three forms of one call, each a function of its arrays."""

    def __init__(self, name: str, run: Function, differentiable: Function, batch: Any) -> None:
        """`batch(arrays, is_mapped)` takes the mapped axes first, and gives None for a loop."""
        self.name, self.run, self.differentiable, self.batch = name, run, differentiable, batch

    def __repr__(self) -> str:
        return self.name

    def bind(self, *arrays: Any) -> Sequence[Any]:
        made: Sequence[Any] = _primitive.bind(*arrays, op=self)
        return made


def _run(*arrays: Any, op: Rules) -> Sequence[Any]:
    return op.run(*arrays)


def _types(*types: Any, op: Rules) -> Any:
    return jax.make_jaxpr(op.run)(*types).out_avals


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], op: Rules) -> Any:
    moved = {n: each for n, each in enumerate(tangents) if type(each) is not ad.Zero}

    def of_moved(arrays: dict[int, Any]) -> Sequence[Any]:
        return op.differentiable(*[arrays.get(n, each) for n, each in enumerate(primals)])

    return jax.jvp(of_moved, [{n: primals[n] for n in moved}], [moved])


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], op: Rules) -> Any:
    pairs = zip(arrays, axes, strict=True)
    moved = [x if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    if (made := op.batch(moved, [axis is not None for axis in axes])) is None:
        made = jax.vmap(op.differentiable, tuple(axes))(*arrays)
    return made, [0] * len(made)


_primitive = Primitive("kaio")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_abstract_eval(_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
batching.primitive_batchers[_primitive] = _batch
