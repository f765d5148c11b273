"""The options of attention, as its plans and kernels get them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


def default_scale(q: Any) -> float:
    """Return `1 / sqrt(dim)` as the kernels take a scale: for powers of 2, and not of e."""
    return math.log2(math.e) / math.sqrt(q.shape[3] or 1)


class Form(NamedTuple):
    """What a kernel is compiled for, besides its configuration and the types of its arguments."""

    causal: bool
    #: The user's functions, or None.
    score: Callable[..., Any] | None = None
    mask: Callable[..., Any] | None = None
    #: The scale is positive and moderate, so it can be applied after the mask and the maximum.
    scales_late: bool = True
    #: The heads that share keys are stacked in the rows of `q` and `out`.
    stacked: bool = False
    #: The keys are split into parts, which index the first axis of `out`. Another kernel combines
    #: them.
    split: bool = False
    #: The keys in a page of a paged cache, or 0.
    page_size: int = 0


class Extras(NamedTuple):
    """The run-time values of the options. One that is None leaves no code in a kernel."""

    #: The two sides of the window.
    left: Any = None
    right: Any = None
    softcap: Any = None
    bias: Any = None
    sinks: Any = None
    #: A mask that is an array.
    mask: Any = None
    blocks: Any = None
    dropout: Any = None
    seed: Any = None
    starts: Any = None
    key_starts: Any = None
    key_lengths: Any = None
    pages: Any = None
    #: The lists of the steps that are not empty, which a plan adds. See `_sparsity`.
    steps: Any = None
    operands: tuple[Any, ...] = ()

    @classmethod
    def named(cls, names: Sequence[str], values: Sequence[Any]) -> "Extras":
        """Collect a call's optional arguments. The operands come last, under names of their own."""
        known = {name: x for name, x in zip(names, values, strict=True) if name in cls._fields}
        return cls(**known, operands=tuple(values[len(known) :]))

    @classmethod
    def of(cls, argument: "Extras | None") -> "Extras":
        """In a kernel, undo `as_argument`."""
        return cls() if argument is None else argument

    def as_argument(self) -> "Extras | None":
        """A call with no options passes None, which costs its launch the least."""
        return None if self == Extras() else self

    @property
    def has_device_lengths(self) -> bool:
        return self.starts is not None or self.key_lengths is not None

    @property
    def has_window(self) -> bool:
        return self.left is not None or self.right is not None


def has_mask(form: Form, extras: Extras) -> bool:
    """Whether a function or an array hides keys, in a way that arithmetic can't predict."""
    return form.mask is not None or extras.mask is not None
