"""CuPy's arrays."""

import sys
from collections.abc import Hashable
from typing import Any

from kaio._types._dtypes import ScalarType
from kaio._types._layout import Layout, Shape
from kaio._types._signature import VECTOR_BYTES, ArraySpec
from kaio.runtime._arrays._adapters._base import Adapter, Fingerprint, Maker, aligned, device_layout
from kaio.runtime._arrays._checks import ArrayChecks
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._queue._device_state import DeviceState


class CupyAdapter(Adapter):
    has_streams = True

    def accepts(self, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))

    def describe(self, value: Any, what: str) -> ArrayDescriptor:
        layout = device_layout(value.dtype, value.shape, value.strides, what)
        return aligned(self.viewer(value, layout, 0)(value), what)

    def check(
        self, checks: ArrayChecks, name: str, array: ArrayDescriptor, assumed: ArraySpec
    ) -> list[str]:
        source, value, itemsize = checks.source, array.value, array.dtype.itemsize
        item = checks.variables(name, array, assumed)
        source.require_type(name, value)
        data = source.let(f"{name}.data")
        source.require(f"{name}.dtype == {source.refer(value.dtype)}")
        source.require(f"{data}.device_id == {int(value.data.device_id)}")
        source.lines += [f"{item.shape} = {name}.shape", f"{item.address} = {data}.ptr"]
        if item.is_vector:
            source.require(f"{name}.strides == ({itemsize},)")
        elif item.is_plain:
            source.require(f"{name}.flags.c_contiguous")
        else:
            steps = source.unpack(f"{name}.strides", len(item.sizes))
            source.require(" and ".join(["True", *(f"not {n} % {itemsize}" for n in steps)]))
            in_elements = "".join(f"{n} // {itemsize}, " for n in steps)
            source.lines.append(f"{item.strides} = ({in_elements})")
        checks.library_array(item, item.nbytes, "cupy")
        return item.parameters

    def fingerprint(self, value: Any) -> Fingerprint:
        return _fingerprint

    def viewer(self, model: Any, layout: Layout, offset: int) -> Maker:
        gpu, current = model.data.device_id, sys.modules["cupy"].cuda.get_current_stream
        device = DeviceState(gpu)
        return lambda x: ArrayDescriptor(layout, x.data.ptr + offset, device, current(gpu).ptr, x)

    def allocator(self, dtype: ScalarType, shape: Shape) -> Maker:
        empty = sys.modules["cupy"].empty

        def allocate(model: Any) -> Any:
            with model.device:
                return empty(shape, dtype.dtype)

        return allocate


def _fingerprint(x: Any) -> tuple[Hashable, int]:
    data = x.data
    return (x.dtype, x.shape, x.strides, data.device_id, data.ptr % VECTOR_BYTES), data.ptr
