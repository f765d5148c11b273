"""NumPy's arrays, which are on the host."""

from typing import Any

import numpy as np

from kaio.runtime._arrays._adapters._base import Adapter
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._backends._host import plain_array


class NumpyAdapter(Adapter):
    def accepts(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def describe(self, value: Any, what: str) -> ArrayDescriptor:
        return ArrayDescriptor.on_host(plain_array(value, what), what)

    def precedence(self, value: Any) -> int:
        return 3  # last, since other libraries treat NumPy operands as constants

    def convert(self, buffer: Any, model: ArrayDescriptor) -> Any:
        return buffer.to_host()
