"""Loaded modules and their variables."""

import functools
import math
import threading
import weakref
from collections.abc import Collection, Mapping
from typing import Any, NoReturn, Self

from numpy.typing import DTypeLike

import kaio
from kaio import ir
from kaio._errors import ArgumentError, KaioError, PtxLoadError
from kaio._types._dtypes import scalar_type
from kaio._types._layout import as_shape, layout_of
from kaio.runtime._arrays._buffer import Buffer
from kaio.runtime._arrays._descriptor import ArrayDescriptor, Lease
from kaio.runtime._backends._backend import Image
from kaio.runtime._formats import _names
from kaio.runtime._function import Function
from kaio.runtime._launch._executable import Executable
from kaio.runtime._queue._dispatch import Tracked
from kaio.runtime._queue._untraced import untraced_methods


class _Variables(Tracked):
    """The memory of a module's variables. It keeps the module's code loaded."""

    def __init__(self, image: Image) -> None:
        super().__init__()
        self._image = image


class _VariablesLease(Lease):
    def check(self, what: str) -> Tracked:
        if self.memory is None:
            raise PtxLoadError(f"{what} is a variable of a module that is closed")
        return super().check(what)

    def free(self) -> None:
        raise ArgumentError("this Buffer is a module's variable, which only its close() frees")


@untraced_methods
class Module:
    """Code that one of `Device`'s `load_` methods has loaded. A `with` block closes it.

    Attributes:
        device: The device that it is loaded on.
        log: The compilers' warnings and reports.
    """

    #: CUDA source that was loaded as text, kept so that a profile can show its lines.
    _cuda_text: str | None = None

    def __init__(
        self,
        device: "kaio.Device",
        image: Image,
        kernels: dict[str, ir.Kernel],
        variables: Collection[str] | None,
        aliases: Mapping[str, str] | None = None,
        log: str = "",
        code: ir.PtxModule | str | None = None,
    ) -> None:
        """`variables` has the names of the global variables, or is None if they are unknown."""
        self.device = device
        self.log = f"{log}\n{image.log}".strip()
        self._image = image
        self._code = code
        self._kernels = kernels
        self._variable_names = variables
        self._aliases = aliases or {}
        self._lease = _VariablesLease(_Variables(image))
        self._functions: dict[str, Function] = {}
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._closing = threading.Lock()

    def __repr__(self) -> str:
        state = "" if self._is_open() else "closed "
        names = ", ".join(map(_names.source_name, self._kernels))
        return f"<{state}Module on {self.device}: {names}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Module belongs to its process: load it again in the other one")

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @functools.cached_property
    def _parsed(self) -> ir.PtxModule | None:
        """The module's IR, or None for machine code and for PTX that kaio can't parse."""
        from kaio.parse import parse_ptx

        try:
            return parse_ptx(self._code) if isinstance(self._code, str) else self._code
        except KaioError:
            return None

    def _is_in_a_graph(self) -> bool:
        others = self.device._dispatcher.foreign_graphs
        executables = [function._executable for function in self._functions.values()]
        return bool(self._graphs or (others and any(map(others.keeps, executables))))

    def _is_open(self) -> bool:
        return self._lease.memory is not None

    def _check_open(self) -> None:
        if not self._is_open():
            raise PtxLoadError("this module is closed: load it again to use it")

    def function(self, name: str) -> Function:
        """Look up a kernel.

        Args:
            name: Its symbol, or its C++ name, such as `"lib::scale"` or `"fill<int, 7>"`.

        Returns:
            The kernel, ready to launch.

        Raises:
            PtxLoadError: No kernel has that name, several have, or the module is closed.
        """
        self._check_open()
        symbol = _names.find(name, self._kernels, self._aliases, "function")
        if symbol not in self._functions:
            executable = Executable(self.device, self._image, self._kernels[symbol], self._code)
            executable.graphs = self._graphs
            if self._variable_names is None or self._variable_names:
                executable.variables = self._lease.memory
            self._functions[symbol] = Function(self, self._kernels[symbol], executable)
        return self._functions[symbol]

    def get_global(
        self, name: str, dtype: DTypeLike, shape: int | tuple[int, ...] | None = None
    ) -> Buffer:
        """Look up a global or constant variable.

        Args:
            name: Its symbol, or its C++ name.
            dtype: The type to read its elements as.
            shape: The shape to give it. By default one axis that covers it all.

        Returns:
            A Buffer over the variable's memory, valid until the module is closed.

        Raises:
            PtxLoadError: There is no such variable, or the module is closed.
            ArgumentError: The shape and dtype don't fill the variable exactly, or it is not aligned
                for that dtype.
        """
        self._check_open()
        element = scalar_type(dtype)
        address, nbytes = self._find_variable(name)
        sizes = (nbytes // element.itemsize,) if shape is None else as_shape(shape)
        if math.prod(sizes) * element.itemsize != nbytes:
            wanted = f"a whole number of {element}" if shape is None else f"{sizes} of {element}"
            raise ArgumentError(f"the variable {name!r} has {nbytes} bytes, which is not {wanted}")
        if address % element.itemsize:
            raise ArgumentError(f"the variable {name!r} is not aligned for {element}")
        return Buffer(
            ArrayDescriptor.leased(layout_of(element, sizes), address, self.device, self._lease)
        )

    def _find_variable(self, name: str) -> tuple[int, int]:
        if isinstance(name, str) and name.isprintable() and name:
            if found := self._image.symbol(self._aliases.get(name, name)):
                return found
            if self._variable_names is None:
                raise PtxLoadError(
                    f"the module has no variable {name!r}. Its names can't be "
                    "listed, so one in a C++ namespace goes by its mangled name"
                )
        symbol = _names.find(name, self._variable_names or (), self._aliases, "variable")
        if found := self._image.symbol(symbol):
            return found
        raise PtxLoadError(f"the variable {name!r} is declared, but the compiler left it out")

    def close(self) -> None:
        """Wait for the device, and unload the module. Closing twice does nothing.

        Raises:
            KernelError: An earlier kernel failed one of its checks. The module stays open.
            CudaError: An earlier kernel faulted in another way. The module stays open.
            InvalidConfigError: A graph is being captured.
        """
        with self._closing:
            if (variables := self._lease.memory) is None:
                return
            self.device.synchronize()
            # If a graph or another library still uses the image, it is unloaded when the last of
            # them drops it.
            if not (self._is_in_a_graph() or variables.used_externally or variables.captured):
                self._image.unload()
            self._lease.memory = None
