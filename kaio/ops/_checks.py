"""Checks of the dtypes and values of an op's arrays."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kaio
from kaio import bf16, f16, f32, f64
from kaio._operators._views import View


def check_floats(name: str, array: View) -> None:
    if array.dtype not in (f16, bf16, f32, f64):
        raise kaio.ArgumentError(
            f"argument {name!r} must be of f16, bf16, f32 or f64, but is of {array.dtype}: "
            "convert it first"
        )


def check_integers(name: str, array: View) -> None:
    if not array.dtype.is_integer:
        raise kaio.ArgumentError(
            f"argument {name!r} must be of integers, but is of {array.dtype}: convert it first"
        )


def check_function(
    what: str, function: Callable[..., Any] | None, first: Sequence[str], operands: Sequence[Any]
) -> None:
    """Refuse a user's function that can't take the arguments named in `first`, and the operands."""
    if function is None:
        return
    if None in operands:
        raise kaio.ArgumentError(
            f"argument 'operands[{operands.index(None)}]' must be an array or a number, not None"
        )
    try:
        inspect.signature(function, follow_wrapped=False).bind(*first, *operands)
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError as error:
        raise kaio.ArgumentError(
            f"{what} can't take {', '.join(first)} and {len(operands)} "
            f"operand{'s' * (len(operands) != 1)}: {error}"
        ) from None


def check_indices(op: str, name: str, array: Any, size: Any, ignored: int | None = None) -> None:
    """Refuse a NumPy array with an index outside `range(size)`. Kernels guard all other arrays."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu":
        bad = array[(array < 0) | (array >= size)]
        for index in bad[bad != ignored][:1]:
            raise kaio.ArgumentError(
                f"{op}: argument {name!r} holds {index}, which is not in range({size})"
                + (f" and is not ignore_index={ignored}" if ignored is not None else "")
            )
