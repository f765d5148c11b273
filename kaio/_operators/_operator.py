"""The one type behind kaio's ops and users' custom ops, which is all that torch and JAX see."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from kaio._errors import ArgumentError
from kaio._operators._backward import Backward
from kaio._operators._views import Result, View
from kaio.ir import Target

#: Arguments and outputs by their names. An argument may be a tuple or a dataclass of others.
Named = dict[str, Any]
#: Settings that are fixed when a call is recorded, such as `causal`. Equal ones mean the same.
Options = tuple[Any, ...]


class Framework(Protocol):
    """What an operator may ask of torch or JAX, whose arrays may be tracers with no memory."""

    #: The usual classes of arguments, which need not be searched for fields.
    leaf_types: frozenset[type]

    def view(self, slot: int, value: Any, what: str) -> View | None:
        """Describe an array, or return None for anything else. Refuse another library's array."""

    def number_type(self, value: Any) -> type | None:
        """Return int, float or bool for a symbol that stands for such a number, else None."""

    def fixed(self, value: Any) -> Any:
        """Return a symbol's present value, for which the trace is then specialised."""

    def kind(self, value: Any) -> object:
        """Return a key that is equal for arguments which a kernel is traced alike for."""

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


class Operator(abc.ABC):
    """A function of arrays. A framework infers its outputs as it traces, and runs it later."""

    #: Ends the message that refuses a gradient, if users can supply the missing backward.
    backward_advice = ""
    #: Whether `infer_outputs` runs the user's code.
    has_output_functions = False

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
        """Return what a call with these arguments and outputs does with them."""

    @abc.abstractmethod
    def run(self, named: Named, options: Options) -> None:
        """Queue the work on arguments and outputs that have memory."""
