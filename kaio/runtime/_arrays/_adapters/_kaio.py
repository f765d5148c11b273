"""kaio's own arrays: Buffers and other handles, and bare descriptors."""

from collections.abc import Hashable
from typing import Any

from kaio._types._layout import Layout
from kaio._types._signature import VECTOR_BYTES, ArraySpec
from kaio.runtime._arrays._adapters._base import Adapter, Fingerprint, Maker
from kaio.runtime._arrays._checks import ArrayChecks
from kaio.runtime._arrays._descriptor import ArrayDescriptor, ArrayHandle


class KaioAdapter(Adapter):
    def accepts(self, value: object) -> bool:
        return isinstance(value, ArrayHandle | ArrayDescriptor)

    def describe(self, value: Any, what: str) -> ArrayDescriptor:
        array: ArrayDescriptor = value._array if isinstance(value, ArrayHandle) else value
        if array.lease is not None:
            array.lease.check(what)
        return array.view(array.layout)

    def check(
        self, checks: ArrayChecks, name: str, array: ArrayDescriptor, assumed: ArraySpec
    ) -> list[str]:
        checks.source.require_type(name, array.value)
        if isinstance(array.value, ArrayHandle):
            name = checks.source.let(f"{name}._array")
        return checks.descriptor(name, array, assumed)

    def fingerprint(self, value: Any) -> Fingerprint | None:
        return _fingerprint if isinstance(value, ArrayHandle) else None

    def viewer(self, model: Any, layout: Layout, offset: int) -> Maker:
        if layout is model._array.layout and not offset:
            return lambda x: x._array
        return lambda x: x._array.view(layout, offset)


def _fingerprint(handle: ArrayHandle) -> tuple[Hashable, int]:
    array = handle._array
    is_freed = array.lease is not None and array.lease.memory is None
    offset = None if is_freed else array.address % VECTOR_BYTES
    return (array.layout, array.device, offset, array.read_only), array.address
