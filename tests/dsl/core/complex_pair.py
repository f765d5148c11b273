"""A value type that is written with the `TracedNumber` protocol alone."""

import attrs
import numpy as np

import kaio
from kaio.dsl._core._traced_object import TracedNumber
from kaio.dsl._scalar._reports import Text


@attrs.frozen(eq=False, repr=False)
class Complex(TracedNumber):
    varying = ("real", "imag")
    public = ("conjugate", "imag", "real")

    real = attrs.field(converter=kaio.f32)
    imag = attrs.field(converter=kaio.f32)

    def describe_in_kernel(self):
        return "a complex number"

    def as_operand(self, item):
        return item if isinstance(item, Complex) else Complex(item, 0)

    def operate(self, op, other):
        (a, b), (c, d) = self.leaves(), other.leaves()
        if op == "mul":
            return Complex(a * c - b * d, a * d + b * c)
        if op == "truediv":
            return self * other.conjugate() * (1 / (c * c + d * d))
        return Complex(a + c, b + d) if op == "add" else Complex(a - c, b - d)

    def __neg__(self):
        return Complex(-self.real, -self.imag)

    def conjugate(self):
        return Complex(self.real, -self.imag)

    def apply_maths(self, function, /, *args, **kwargs):
        return self * self if function is np.square else NotImplemented

    def printed(self):
        return Text("(", self.real, " + ", self.imag, "j)")
