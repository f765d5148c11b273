"""`kaio.check_gradient`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from kaio._errors import ArgumentError
from kaio._operators._trees import by_path, unflatten
from kaio._torch_hooks import is_imported
from kaio.runtime._queue._libraries import is_tensor

_STEP = 1e-6
Array = np.ndarray[Any, Any]


def check_gradient(
    op: Callable[..., Any], /, *args: Any, rtol: float = 1e-5, atol: float = 1e-7, samples: int = 16
) -> None:
    """Compare a backward with finite differences in `f64`, on the simulator with its race checks.

    Args:
        op: A custom op of torch or JAX, an elementwise function, an op, or a function made of
            those. It must take arrays of `f64`.
        *args: Its arguments. Arrays may be NumPy's, torch's or JAX's. Those of floats are copied as
            `f64`, and their gradients are checked.
        rtol: The relative error to allow.
        atol: The absolute error to allow.
        samples: How many elements of each array to move one by one. All are then moved together.

    Raises:
        AssertionError: If a gradient differs, with the argument, the element and both numbers.
        ArgumentError: If no argument is an array of floats.
    """
    skeleton, leaves = by_path({f"argument {at}": each for at, each in enumerate(args)})
    is_jax = type(op).__module__ == "kaio.jax" or any(map(_is_jaxs, leaves.values()))
    arrays = {path: _on_host(x) for path, x in leaves.items() if getattr(x, "ndim", 0)}
    point = {path: x for path, x in arrays.items() if x.dtype.kind == "f"}
    if not point:
        raise ArgumentError("check_gradient needs an array of floats among the arguments")
    random = np.random.default_rng(0)

    def function(values: dict[str, Any]) -> list[Any]:
        made = op(*unflatten(skeleton, (leaves | values).values()).values())
        return [
            x
            for x in (made if isinstance(made, tuple | list) else [made])
            if "float" in str(x.dtype)
        ]

    with (
        mock.patch.dict(os.environ, KAIO_DEVICE=_simulator()),
        _framework(is_jax) as (convert, vjp),
    ):
        others = {path: convert(x) for path, x in arrays.items() if path not in point}
        shapes, pull_back = vjp(lambda values: function(others | values), point)
        weights = [random.normal(size=shape) for shape in shapes]
        gradients = pull_back(weights)

        def results(path: str, step: Array) -> list[Array]:
            moved = point | {path: point[path] + step}
            return [*map(_on_host, function(others | {p: convert(x) for p, x in moved.items()}))]

        for path, array in point.items():
            for what, direction in _directions(array, samples, random):
                ends = zip(
                    results(path, _STEP * direction),
                    results(path, -_STEP * direction),
                    weights,
                    strict=True,
                )
                expected = sum(float(np.sum((a - b) * weight)) for a, b, weight in ends) / (
                    2 * _STEP
                )
                found = float(np.sum(gradients[path] * direction))
                if not abs(found - expected) <= atol + rtol * abs(expected):
                    raise AssertionError(
                        f"the gradient of {path} {what} is {found:.9g}, and finite differences "
                        f"give {expected:.9g}"
                    )


def _simulator() -> str:
    chosen = os.environ.get("KAIO_DEVICE", "")
    return chosen if chosen.startswith("sim") else "sim"


def _is_jaxs(item: Any) -> bool:
    return is_imported("jax") and type(item).__module__.startswith("jax")


def _on_host(array: Any) -> Array:
    if is_tensor(array):
        array = array.detach().cpu()
        array = array.double() if array.is_floating_point() else array
    found = np.asarray(array)
    return found.astype(np.float64) if "float" in found.dtype.name else found


def _directions(
    array: Array, samples: int, random: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    for position in sorted(random.permutation(array.size)[:samples]):
        direction = np.zeros(array.shape)
        direction.flat[position] = 1
        yield f"at {[*map(int, np.unravel_index(position, array.shape))]}", direction
    if array.size > samples:
        yield "along a random direction", random.standard_normal(tuple(array.shape))


@contextmanager
def _framework(is_jax: bool) -> Iterator[tuple[Any, Any]]:
    """Give what makes an array on the CPU, and what differentiates a function of some."""
    if is_jax:
        import jax

        def in_jax(function: Any, point: dict[str, Array]) -> Any:
            made, pull_back = jax.vjp(function, point)
            return [x.shape for x in made], lambda weights: pull_back(weights)[0]

        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            yield jax.numpy.asarray, in_jax
        return
    import torch

    def in_torch(function: Any, point: dict[str, Array]) -> Any:
        inputs = {path: torch.tensor(x, requires_grad=True) for path, x in point.items()}
        made = function(inputs)

        def pull_back(weights: Sequence[Array]) -> dict[str, Array]:
            torch.autograd.backward(
                made, [torch.tensor(w, dtype=x.dtype) for w, x in zip(weights, made, strict=True)]
            )
            return {
                p: 0 * point[p] if x.grad is None else x.grad.numpy() for p, x in inputs.items()
            }

        return [tuple(x.shape) for x in made], pull_back

    with torch.enable_grad():
        yield torch.tensor, in_torch
