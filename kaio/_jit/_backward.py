"""The kernel that is the backward of another."""

import inspect
from types import FunctionType
from typing import Any

from kaio._jit._kernel import Kernel, Specs
from kaio._types._sizes import SizeOf
from kaio.dsl._core._builder import Gradient
from kaio.dsl._trace import Traced
from kaio.runtime._backends._backend import Dim3


class BackwardKernel(Kernel):
    """It takes the forward's arguments, and then an array for each gradient by keyword."""

    def __init__(self, forward: Kernel, block: Dim3, gradient: Gradient) -> None:
        old, signature = forward._function, forward.__signature__
        function = FunctionType(
            old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__
        )
        function.__dict__.update(old.__dict__)
        function.__name__, function.__qualname__ = (
            f"{old.__name__}_backward",
            f"{old.__qualname__}_backward",
        )
        function.__annotations__, function.__kwdefaults__ = old.__annotations__, old.__kwdefaults__
        stem = "gradient_"
        while any(name.startswith(stem) for name in signature.parameters):
            stem += "_"
        #: The names of the parameters for the gradients.
        self.keywords = [f"{stem}{at}" for at in range(len(gradient.inputs + gradient.outputs))]
        last = (inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in self.keywords)
        parameters = [*signature.parameters.values(), *last]
        function.__dict__["__signature__"] = signature.replace(parameters=parameters)
        # The passes that use size classes rely on the shape of traced loops.
        super().__init__(
            function,
            block,
            forward._default_float,
            forward._fma,
            False,
            forward._cluster,
            any_size=True,
        )
        self._forward, self._gradient = forward, gradient

    def __reduce__(self) -> tuple[Any, ...]:
        return BackwardKernel, (self._forward, self._block, self._gradient)

    def _trace(self, specs: Specs, size_of: SizeOf, **options: Any) -> Traced:
        return super()._trace(
            specs, size_of, **options | {"checked": False, "gradient": self._gradient}
        )
