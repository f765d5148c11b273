"""Declares a kernel's PTX parameters, and makes the Python arguments that stand for them."""

from typing import Any

from kaio import ir
from kaio._types._dtypes import ScalarType, boolean, i64, u8, u64
from kaio._types._signature import VECTOR_BYTES, ArraySpec, ConstSpec, ScalarSpec, Spec, field_path
from kaio._types._sizes import LONGEST_FIXED, SMALL
from kaio._types._structs import ON_HOST, rebuild
from kaio.dsl._core._refusal import Poison
from kaio.dsl._core._value import Value, compute, register_type, trailing_zeros
from kaio.dsl._core._weak import DERIVED, FLOAT64, PYTHON, TYPED
from kaio.dsl._flow._state import Trace
from kaio.dsl._memory._access import memory_type
from kaio.dsl._memory._arrays import ArrayValue, contiguous_strides
from kaio.dsl._scalar._integers import bounded
from kaio.dsl._scalar._overflow import convert

_WEAKNESS = {"": TYPED, "float": PYTHON | DERIVED, "float64": PYTHON | DERIVED | FLOAT64}


class Parameters:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.declared: list[ir.Param] = []
        sizes = trace.code.options.sizes
        self._fixed = dict(trace.code.options.fixed_sizes)
        self._small_arrays = sizes.arrays if sizes else frozenset()
        self._bounds = {each[:2]: each[2:] for each in (sizes.bounds if sizes else ())}

    def argument(self, path: str, spec: Spec) -> Any:
        if isinstance(spec, ConstSpec) and spec.value is ON_HOST:
            return Poison(
                f"{path} is no field of its class, and no number, so it stays on the host\n"
                "Declare it as a field, with dataclasses.field(init=False) if it is computed."
            )
        if isinstance(spec, ConstSpec):
            self._trace.captures.add(spec.value)
            return spec.value
        if isinstance(spec, ScalarSpec):
            value = self._scalar(path, spec.dtype, "_arg")
            # The value's own interval stays whole, so that no type depends on a size class.
            if bounds := self._bounds.get((path, None)):
                self._trace.code.bounds[value.register.name] = bounds
            return value.but(weak=_WEAKNESS[spec.untyped])
        if isinstance(spec, ArraySpec):
            self._trace.code.arguments.append(array := self._array(path, spec))
            return array
        fields = {name: self.argument(field_path(path, name), each) for name, each in spec.fields}
        return rebuild(spec.type, fields)

    def _scalar(self, name: str, dtype: ScalarType, suffix: str = "") -> Value:
        code = self._trace.code
        held = u8 if dtype is boolean else dtype
        param = ir.Param(code.name(name.replace("]", "")), memory_type(held))
        self.declared.append(param)
        reg = ir.Reg(f"%{param.name}{suffix}", register_type(held))
        code.emit(f"ld.param.{param.type}", reg, ir.Addr(ir.Symbol(param.name)))
        value = convert(Value(held, reg, code.entry), dtype)
        code.name_register(value.register, name)
        return value

    def _array(self, path: str, spec: ArraySpec) -> ArrayValue:
        itemsize = spec.dtype.itemsize
        generic = self._scalar(f"{path}_ptr", u64)
        base = compute(i64, "cvta.to.global.u64", generic)
        self._trace.code.name_register(base.register, path)
        base.zeros = trailing_zeros(VECTOR_BYTES if spec.aligned else itemsize)
        row_zeros = trailing_zeros(VECTOR_BYTES // itemsize) if spec.aligned else 0
        shape: list[Any] = [self._scalar(f"{path}_size{axis}", i64) for axis in range(spec.ndim)]
        is_small = path in self._small_arrays
        if not is_small:
            self._trace.code.large_arrays.add(path)
        for axis, extent in enumerate(shape):
            fixed = self._fixed.get((path, axis))
            bounded(extent, fixed or 0, i64.max)
            self._trace.code.axes[extent.register] = path, axis
            shape[axis] = extent if fixed is None or fixed > LONGEST_FIXED else fixed
            bounds = self._bounds.get((path, axis), (0, SMALL if is_small else i64.max))
            self._trace.code.bounds[extent.register.name] = bounds
        strides: list[Any] = [
            self._scalar(f"{path}_stride{n}", i64) for n in range(spec.open_strides)
        ]
        for stride in strides[: spec.ndim - 1]:
            stride.zeros = row_zeros
        if spec.layout == "rows":
            strides.append(1)
        elif spec.layout == "contiguous" and shape:
            if row_zeros and spec.ndim > 1 and isinstance(shape[-1], Value):
                shape[-1].zeros = row_zeros
                self._trace.code.row_lengths[shape[-1].register] = path
            strides = list(contiguous_strides(shape))
            self._note_exact_strides(shape, strides)
        return ArrayValue(
            path, spec.dtype, "global", base, 0, tuple(shape), tuple(strides), frozenset([path])
        )

    def _note_exact_strides(self, shape: list[Any], strides: list[Any]) -> None:
        bounds, product = self._trace.code.bounds, 1
        for extent, stride in zip(shape[:0:-1], strides[-2::-1], strict=True):
            least, most = bounds[extent.register.name] if type(extent) is Value else [extent] * 2
            if least != most:
                return
            product *= most
            if type(stride) is Value and stride.reg:
                bounds[stride.register.name] = product, product
