"""Wraps a backward function: finds what to save for it, and checks its gradients."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from kaio._errors import ArgumentError
from kaio._operators._arrays import Outline
from kaio._operators._trees import by_path


class Backward:
    """An operator's backward function.

    It takes a gradient for each output, then the call's options, and then any of the arguments and
    outputs by name. With `takes_wanted`, its last parameter gets the paths that need a gradient.
    A `**` parameter gets the arguments that it doesn't name, such as "operands[0]".

    `reads(wanted, *options)` returns the names of the arrays whose values it needs for those paths,
    or None for all. The others are then not saved, and it gets an `Outline` of each. It raises for
    a path that it has no gradient for, so that the forward call is refused.

    `forward(arguments, wanted, *options)` runs in place of the operator when gradients are wanted.
    It calls other operators, and returns a dict of the outputs and of *residuals*: further arrays
    that the backward takes by name, and that users never see.
    """

    forward: Callable[..., dict[str, Any]] | None = None

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        outputs: Collection[str],
        options: int = 0,
        takes_wanted: bool = False,
        reads: Callable[..., Collection[str] | None] | None = None,
        forward: Callable[..., dict[str, Any]] | None = None,
    ) -> None:
        self._name, self.function, self.outputs = name, function, [*outputs]
        self.forward = forward
        if not outputs:
            raise ArgumentError(
                f"{name} has a backward but no outputs, and a gradient can't pass through an "
                "array that is written in place: name the results in outputs="
            )
        if not callable(function):
            raise ArgumentError(f"{name}: backward must be a function, not {function!r}")
        declared = inspect.signature(function).parameters.values()
        parameters = [each.name for each in declared if each.kind is not each.VAR_KEYWORD]
        self._takes_rest, self._reads = len(parameters) < len(declared), reads
        if len(parameters) < len(outputs):
            raise ArgumentError(
                f"the backward of {name} must first take a gradient for each of "
                + ", ".join(outputs)
            )
        self._wanted = parameters.pop() if takes_wanted else None
        self._gradients = parameters[: len(outputs)]
        #: The arguments and outputs to save for it.
        self._needs = parameters[len(outputs) + options :]

    def saved(
        self, named: dict[str, Any], options: Sequence[Any], wanted: Collection[str]
    ) -> dict[str, Any]:
        rest = [name for name in named if name not in self.outputs] if self._takes_rest else []
        saved = {name: named[name] for name in (*rest, *self._needs)}
        if (read := self._reads(frozenset(wanted), *options) if self._reads else None) is None:
            return saved
        return {
            name: x if name in read or not getattr(x, "ndim", 0) else Outline(x)
            for name, x in saved.items()
        }

    def check_names(self, known: Sequence[str]) -> None:
        for name, output in zip(self._gradients, self.outputs, strict=True):
            if name in known and name != output:
                raise ArgumentError(
                    f"the backward of {self._name} would get the gradient of {output!r} as "
                    f"{name!r}, which names another argument: first take a gradient for each of "
                    f"{', '.join(self.outputs)}, in that order"
                )
        for name in self._needs:
            if name not in known:
                raise ArgumentError(
                    f"the backward of {self._name} takes {name!r}. After the outputs' gradients it "
                    f"may take only these, by name: {', '.join(known)}"
                )

    def __call__(
        self,
        gradients: Sequence[Any],
        saved: dict[str, Any],
        options: Sequence[Any],
        wanted: Mapping[str, Any],
    ) -> list[Any]:
        """Return a gradient, or None for zero, for each path in `wanted`, which has the shapes."""
        extra = {self._wanted: frozenset(wanted)} if self._wanted else {}
        result = self.function(*gradients, *options, **saved, **extra)
        what = f"the backward of {self._name}"
        if not isinstance(result, Mapping):
            raise ArgumentError(
                f"{what} must return a dict of gradients by argument, as in "
                f'{{"{next(iter(wanted), "x")}": ...}}, not a {type(result).__name__}'
            )
        _, found = by_path(dict(result))
        for path, shape in wanted.items():
            if path not in found:
                raise ArgumentError(
                    f"{what} gave no gradient for {path!r}, which needs one: return it, or None "
                    "if it is zero"
                )
            if found[path] is not None and tuple(given := found[path].shape) != tuple(shape):
                raise ArgumentError(
                    f"{what} gave a gradient of the shape {tuple(given)} for {path!r}, which "
                    f"has {tuple(shape)}"
                )
        return [found[path] for path in wanted]
