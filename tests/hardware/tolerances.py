"""How far the GPU's results may be from the simulator's, where PTX leaves that open."""

import functools

import numpy as np

from kaio.ir import Type
from tests.hardware.operands import FORMATS, as_floats

#: The absolute error of those whose result near zero has no correct digits to speak of.
_ABSOLUTE = {"sin": 2.0**-20, "cos": 2.0**-20, "lg2": 2.0**-22}


@functools.cache
def _within(name, relative, absolute):
    width = Type(name).bits
    element = name.removesuffix("x2")
    exponent, fraction = FORMATS[element]
    absolute = max(absolute, 2.0 ** (3 - 2 ** (exponent - 1) - fraction))
    # The last place may decide whether a result overflows.
    top = 2.0 ** (2 ** (exponent - 1) - 1) * (2 - 2.0**-fraction)

    def agree(got, want):
        agreed = np.ones(got.shape, bool)
        for shift in range(0, width, Type(element).bits):
            x, y = (as_floats(bits >> shift, element).clip(-top, top) for bits in (got, want))
            agreed &= np.isclose(x, y, relative, absolute, equal_nan=True)
        return agreed

    return agree


@functools.cache
def _but_for_nans(name):
    return lambda got, want: (
        (got == want) | np.isnan([as_floats(x, name) for x in (got, want)]).all(0)
    )


def tolerance(form, has_literal):
    """Return a case's tolerance for a form.

    ptxas moves and folds literals, which changes which NaN comes out.
    """
    if not {"approx", "full"} & set(form.modifiers.values()):
        name = form.modifiers.get("D", form.modifiers.get("T"))
        return _but_for_nans(name) if has_literal and name in ("f16", "bf16", "f32", "f64") else 0
    name = form.modifiers["T"]
    places = FORMATS[name.removesuffix("x2")][1]
    if name == "f64" and "ftz" in form.modifiers:
        places = 20
    if (form.opcode, name) == ("tanh", "f32"):
        places = 13
    return _within(name, 2.0 ** (1 - places), _ABSOLUTE.get(form.opcode, 0))
