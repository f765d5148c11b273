"""The backward of an elementwise op: one kernel that recomputes the function with its partials."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

import kaio
from kaio import f32, f64
from kaio._operators._arrays import is_float
from kaio._operators._backward import Backward
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import ELEMENTWISE
from kaio._operators._views import Number, Result, View, broadcast_shape
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._reduce import sum_to_shape

#: Returns the forward's work, given views of its arguments and its options.
WorkFor = Callable[..., Work]
#: A function has at most this many results. Each call gives only as many as its own has.
_MOST_RESULTS = 64


class _Job(NamedTuple):
    options: tuple[Any, ...]
    #: How many of the arguments are the forward's. The results' gradients follow them.
    inputs: int
    #: The positions of the arguments that need a gradient, and whether each is broadcast.
    wanted: tuple[tuple[int, bool], ...]
    #: For each result, whether it is a float and so has a gradient.
    has_gradient: tuple[bool, ...]


@attrs.frozen
class _Pulled:
    """The function for one element of the backward."""

    forward: Callable[..., Any]
    #: Positions among the arrays, each with whether its gradient is still to be summed.
    wanted: tuple[tuple[int, bool], ...]
    has_gradient: tuple[bool, ...]

    def __call__(self, elements: Sequence[Any], numbers: Sequence[Any]) -> Any:
        count = len(elements) - sum(self.has_gradient)
        places = [at for at, _ in self.wanted]

        def forward(*chosen: Any) -> Any:
            values = [
                chosen[places.index(at)] if at in places else elements[at] for at in range(count)
            ]
            results = self.forward(values, numbers)
            return tuple([results[at] for at, has in enumerate(self.has_gradient) if has])

        inputs = [
            _wide(elements[at].dtype)(elements[at]) if sums else elements[at]
            for at, sums in self.wanted
        ]
        return kaio.vjp(forward, *inputs)[1](tuple(elements[count:]))


def _wide(dtype: Any) -> Any:
    return f64 if dtype is f64 else f32


def _results(arguments: tuple[Any, ...], job: _Job) -> list[Result]:
    shape = broadcast_shape((), *(each.shape for each in arguments if type(each) is View))
    assert shape is not None
    dtypes = (
        _wide(arguments[at].dtype) if sums else arguments[at].dtype for at, sums in job.wanted
    )
    return [Result(dtype, shape) for dtype in dtypes]


class ElementwiseBackward(Backward):
    def __init__(self, name: str, work_for: WorkFor) -> None:
        self.outputs = [f"out[{n}]" for n in range(_MOST_RESULTS)]
        self._name, self._work_for = name, work_for
        self._op = PlannedOperator(
            f"the backward of {name}", _results, self._plan, splitting=ELEMENTWISE
        )

    def saved(
        self, named: dict[str, Any], options: Sequence[Any], wanted: Collection[str]
    ) -> dict[str, Any]:
        return {name: each for name, each in named.items() if name.partition("[")[0] != "out"}

    def __call__(
        self,
        gradients: Sequence[Any],
        saved: dict[str, Any],
        options: Sequence[Any],
        wanted: Mapping[str, Any],
    ) -> list[Any]:
        has_gradient = tuple(map(is_float, gradients))
        given = [each for each, has in zip(gradients, has_gradient, strict=True) if has]
        if not given:
            return [None] * len(wanted)
        names, shape = [*saved], tuple(given[0].shape)
        places = tuple(
            (names.index(name), bool(tuple(own) != shape)) for name, own in wanted.items()
        )
        arguments = saved | {f"the gradient of result {n}": each for n, each in enumerate(given)}
        found = self._op(arguments, None, _Job(tuple(options), len(saved), places, has_gradient))
        parts = found if len(wanted) > 1 else [found]
        return [
            sum_to_shape(each, own, saved[name].dtype)
            for each, (name, own) in zip(parts, wanted.items(), strict=True)
        ]

    def _plan(
        self, plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View, ...], job: _Job
    ) -> None:
        work = self._work_for(arguments[: job.inputs], *job.options)
        arrays = [at for at, each in enumerate(arguments) if type(each) is View]
        wanted = tuple((arrays.index(at), sums) for at, sums in job.wanted)
        work = work._replace(function=_Pulled(work.function, wanted, job.has_gradient))
        numbers = tuple(each for each in arguments if type(each) is Number)
        add_elementwise(plan, work, [arguments[at] for at in arrays], outputs, numbers)
