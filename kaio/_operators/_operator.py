"""The interface through which torch and JAX call both kaio's ops and users' custom ops."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from kaio._errors import ArgumentError
from kaio._operators._backward import Backward
from kaio._operators._splitting import Splitting
from kaio._operators._views import Result, View
from kaio.ir import Target

#: Arguments and outputs by their names. An argument may be a tuple or a dataclass of others.
Named = dict[str, Any]
#: Settings that are fixed when a call is traced, such as `causal`. They are used as cache keys.
Options = tuple[Any, ...]


class Framework(Protocol):
    """What an operator may ask of torch or JAX, whose arrays may be tracers with no memory."""

    #: Common classes of arguments that have no fields, so that flattening can be skipped.
    leaf_types: frozenset[type]

    def view(self, slot: int, value: Any, what: str) -> View | None:
        """Describe an array, or return None for anything else. Refuse another library's array."""

    def number_type(self, value: Any) -> type | None:
        """Return int, float or bool for a symbolic number of that type, and otherwise None."""

    def fixed(self, value: Any) -> Any:
        """Return a symbolic number's current value, and specialise the trace for it."""

    def kind(self, value: Any) -> object:
        """Return a key that is equal for arguments that give the same trace of a kernel."""

    def target(self, values: Sequence[Any]) -> Target:
        """Return the target that a launch on these arguments will have."""

    def empty(self, result: Result, arguments: Sequence[Any]) -> Any:
        """Return an uninitialised output, on the device of the arguments."""

    def empty_like(self, value: Any) -> Any:
        """Return an uninitialised output with the shape and dtype of an array."""


class Effects(NamedTuple):
    """The paths of the arrays that a call writes, and of the arguments compiled into its code."""

    written: frozenset[str]
    constant: frozenset[str] = frozenset()
    #: Every element of the written arrays is written, and none is read.
    overwrites: bool = False
    #: Returns False once a value that the kernel captured has changed.
    is_current: Callable[[], bool] = lambda: True


class Operator(abc.ABC):
    """A function of arrays. A framework infers its outputs as it traces, and runs it later."""

    #: Advice for the error about a missing backward. It is empty if users can't supply one.
    backward_advice = ""
    #: Whether `infer_outputs` runs the user's code.
    has_output_functions = False
    #: Without one, `vmap` loops. Only an operator that has one takes DTensors.
    splitting: Splitting | None = None

    def __init__(self, name: str, backward: Backward | None) -> None:
        self.name, self.backward = name, backward

    def in_place_error(self, path: str) -> ArgumentError:
        return ArgumentError(
            f"{self.name} writes into {path!r}, and a gradient can't pass through that: have it "
            "make the array, as a custom op does those in outputs=, or call it with no gradients"
        )

    @abc.abstractmethod
    def infer_outputs(self, given: Named, options: Options, framework: Framework) -> Named:
        """Check a call, and return the framework's arrays for the outputs that it makes."""

    @abc.abstractmethod
    def effects(self, named: Named, framework: Framework) -> Effects:
        """Return which of these arguments and outputs a call writes, and which are constants."""

    @abc.abstractmethod
    def run(self, named: Named, options: Options) -> None:
        """Queue the work, given real arrays for the arguments and outputs."""
