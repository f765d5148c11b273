"""Code on a GPU: loading it, and launching its kernels."""

import ctypes
import functools
import itertools
import math
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from kaio import ir
from kaio._errors import CudaError, PtxLoadError
from kaio._types._signature import Signature
from kaio.runtime._backends._backend import (
    LEGACY_STREAM,
    PORTABLE_CLUSTER,
    DeviceInfo,
    Dim3,
    Direct,
    JitOptions,
    LaunchShape,
    Record,
    Start,
)
from kaio.runtime._backends._cuda._context import (
    INVALID_VALUE,
    NOT_FOUND,
    NOT_SUPPORTED,
    OUT_OF_MEMORY,
    STICKY,
    UNKNOWN,
    Context,
)

_LOG_BYTES = 1 << 14
_REPORT_BYTES = 1 << 18
_ADVICE = {
    200: "It is damaged, or comes from a CUDA toolkit that is newer than the driver",
    209: "It has no code for this GPU: compile it for {target}, or include PTX",
    222: "Its .version is newer than the driver, so update the driver",
}
#: The first driver version that can list the kernels of machine code, and their parameters.
_FIRST_TO_INSPECT = 12040
#: A CUlaunchConfig: the grid, the block and the shared bytes; the stream; no attributes.
_CONFIG = "<32sQ16x"
#: The same with the address of some attributes, and their count.
_CONFIG_WITH_ATTRIBUTES = "<32sQQI4x"
_CONFIG_BYTES = struct.calcsize(_CONFIG)
#: More than twice the memory that the driver's compiler uses for a small kernel.
_COMPILER_HEAP_BYTES = 16 << 20


def keep_compiler_heap() -> None:
    """Make glibc keep the compiler's memory between compilations, which saves page faults.

    glibc keeps up to twice the size of the largest mapped block that has been freed. So allocate
    and free one large block, whose pages are never touched.
    """
    bytes(_COMPILER_HEAP_BYTES)


class Loader:
    def __init__(self, context: Context, info: DeviceInfo) -> None:
        self.context = context
        self.info = info
        self.launch_ex = context.c_function("cuLaunchKernelEx")
        keep_compiler_heap()

    @functools.cached_property
    def dependent_attribute(self) -> Any:
        """The attribute of a dependent launch. Wrappers hold its address."""
        driver = self.context.driver
        attribute, names = driver.CUlaunchAttribute(), driver.CUlaunchAttributeID
        attribute.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        return attribute

    def load(self, data: bytes, kind: str, options: JitOptions | None) -> "CudaImage":
        errors, report = bytearray(_LOG_BYTES), bytearray(_REPORT_BYTES if options else 0)
        settings: dict[str, Any] = {
            "ERROR_LOG_BUFFER": errors,
            "ERROR_LOG_BUFFER_SIZE_BYTES": len(errors),
            "GENERATE_LINE_INFO": int(options.line_info) if options else 1,
        }
        if options:
            settings |= {
                "INFO_LOG_BUFFER": report,
                "INFO_LOG_BUFFER_SIZE_BYTES": len(report),
                "LOG_VERBOSE": 1,
                "OPTIMIZATION_LEVEL": options.opt_level,
                "MAX_REGISTERS": options.max_registers,
            }
        names = self.context.driver.CUjit_option
        chosen = {getattr(names, f"CU_JIT_{n}"): v for n, v in settings.items() if v is not None}
        try:
            handle = self.context.call_relaxed(
                "cuModuleLoadDataEx", data, len(chosen), [*chosen], [*chosen.values()]
            )
        except CudaError as error:
            if not _is_about_the_image(error.code):
                raise
            message = f"{self.info.name} ({self.info.target}) can't load this {kind}: {error}"
            if error.code in _ADVICE:
                message += f". {_ADVICE[error.code].format(target=self.info.target)}"
            raise PtxLoadError(f"{message}\n{_text(errors)}".strip(), _text(errors)) from None
        return CudaImage(self, handle, data, f"{_text(errors)}\n{_text(report)}".strip())


def _is_about_the_image(code: int) -> bool:
    others = INVALID_VALUE, OUT_OF_MEMORY, NOT_SUPPORTED, UNKNOWN
    return code not in STICKY and (200 <= code <= NOT_FOUND or code in others)


def _text(log: bytearray) -> str:
    return log.partition(b"\0")[0].decode(errors="replace").strip()


class CudaImage:
    def __init__(self, loader: Loader, handle: Any, data: bytes, log: str) -> None:
        self.loader = loader
        self.log = log
        self._context = loader.context
        self._handle = handle
        self._data = data  # kept because the driver loads each kernel lazily
        self._finalizer = weakref.finalize(self, self._context.release, "cuModuleUnload", handle)
        self._finalizer.atexit = False

    def entry(
        self, name: str, offsets: tuple[int, ...], nbytes: int, traced: Signature | None = None
    ) -> "CudaEntry":
        return CudaEntry(self, self._function(name.encode()), offsets, nbytes)

    def _function(self, name: bytes) -> Any:
        try:
            return self._context.call_relaxed("cuModuleGetFunction", self._handle, name)
        except CudaError as error:
            if not _is_about_the_image(error.code):
                raise
            raise PtxLoadError(f"can't load {name.decode(errors='replace')}: {error}") from None

    def kernels(self) -> dict[str, ir.Kernel]:
        call = self._context.call_relaxed
        if (version := call("cuDriverGetVersion")) < _FIRST_TO_INSPECT:
            raise PtxLoadError(
                f"this driver, for CUDA {version // 1000}.{version % 1000 // 10}, can't tell the "
                "parameters of machine code: update it to 550 or later, or load PTX or CUDA source"
            )
        count = call("cuModuleGetFunctionCount", self._handle)
        functions = call("cuModuleEnumerateFunctions", count, self._handle) if count else []
        found = {call("cuFuncGetName", f).decode(errors="replace"): f for f in functions}
        return {name: ir.Kernel(name, tuple(self._params(found[name]))) for name in sorted(found)}

    def _params(self, function: Any) -> Iterator[ir.Param]:
        for index in itertools.count():
            place = self._context.ask(INVALID_VALUE, "cuFuncGetParamInfo", function, index)
            if place is None:
                return
            yield ir.Param(f"param_{index}", ir.Type.b8, place[1])

    def symbol(self, name: str) -> tuple[int, int] | None:
        found = self._context.ask(NOT_FOUND, "cuModuleGetGlobal", self._handle, name.encode())
        return None if found is None else (int(found[0]), int(found[1]))

    def unload(self) -> None:
        self._context.call("cuModuleUnload", self._handle)
        self._finalizer.detach()


class CudaEntry:
    #: Entries of one function share its shared memory limit. The lock keeps one thread from
    #: lowering the limit that another has just raised.
    _opt_in_lock = threading.Lock()

    def __init__(
        self, image: CudaImage, function: Any, offsets: tuple[int, ...], nbytes: int
    ) -> None:
        self._image = image
        self._context = image.loader.context
        self._function = function
        self._offsets = offsets
        self._nbytes = nbytes
        # The driver reads the parameters with the GIL released, so concurrent launches each need a
        # record of their own.
        self._spare: list[Record] = []
        self.max_threads = self._get("MAX_THREADS_PER_BLOCK")
        self.registers = self._get("NUM_REGS")
        self.static_shared = self._get("SHARED_SIZE_BYTES")
        self.required_cluster: Dim3 | None = None
        self.needs_cluster = False
        if image.loader.info.max_cluster:
            self.needs_cluster = bool(self._get("CLUSTER_SIZE_MUST_BE_SET"))
            if x := self._get("REQUIRED_CLUSTER_WIDTH"):
                y, z = self._get("REQUIRED_CLUSTER_HEIGHT"), self._get("REQUIRED_CLUSTER_DEPTH")
                self.required_cluster = x, y, z

    def _attribute(self, name: str) -> Any:
        return getattr(self._context.driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")

    def _get(self, name: str) -> int:
        return int(self._context.call("cuFuncGetAttribute", self._attribute(name), self._function))

    def _set(self, name: str, value: int) -> None:
        self._context.call("cuFuncSetAttribute", self._function, self._attribute(name), value)

    def _new_record(self) -> Record:
        """Lay out a configuration, the parameters, and an array of pointers to those."""
        nbytes = _CONFIG_BYTES + self._nbytes
        first = -(-nbytes // 8)
        words = (ctypes.c_uint64 * (first + len(self._offsets) + 1))()
        params = ctypes.addressof(words) + _CONFIG_BYTES
        words[first:-1] = [params + offset for offset in self._offsets]
        memory = memoryview(words).cast("B")[:nbytes]
        function, launch = ctypes.c_void_p.from_param(int(self._function)), None
        if launch_ex := self._image.loader.launch_ex:
            config, pointers = ctypes.byref(words), ctypes.byref(words, 8 * first)
            launch = functools.partial(launch_ex, config, function, pointers, None)
        return memory, launch, ctypes.addressof(words) + 8 * first

    def direct(self, block: Dim3, shared_bytes: int, dependent: bool) -> Direct | None:
        if self._image.loader.launch_ex is None or not self._context.is_current():
            return None

        def make_head(grid: Dim3) -> bytes:
            return struct.pack("<7I", *grid, *block, shared_bytes)

        if dependent:
            address = self._image.loader.dependent_attribute.getPtr()
            return Direct(_CONFIG_WITH_ATTRIBUTES, make_head, self._spare, (address, 1))
        return Direct(_CONFIG, make_head, self._spare)

    def allow_shared(self, shared_bytes: int) -> None:
        if self.static_shared + shared_bytes > ir.Target.max_static_shared:
            with self._opt_in_lock:
                if shared_bytes > self._get("MAX_DYNAMIC_SHARED_SIZE_BYTES"):
                    self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", shared_bytes)

    def blocks_per_multiprocessor(self, threads: int, shared_bytes: int) -> int:
        self.allow_shared(shared_bytes)
        function = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        return int(self._context.call(function, self._function, threads, shared_bytes))

    def prepare(self, shape: LaunchShape) -> Start:
        self.allow_shared(shape.shared_bytes)
        context, function, spare = self._context, self._function, self._spare
        driver, primary = context.driver, int(context.handle)
        current, default = driver.cuCtxGetCurrent, driver.CUstream(LEGACY_STREAM)
        plain = not (shape.cooperative or shape.cluster or shape.dependent)
        launch = driver.cuLaunchKernel if plain else self._launch_with_attributes(shape)
        (bx, by, bz), shared_bytes = shape.block, shape.shared_bytes

        def start(grid: Dim3, stream: int, params: bytes) -> None:
            try:
                record = spare.pop()
            except IndexError:
                record = self._new_record()
            record[0][_CONFIG_BYTES:] = params
            pointers = record[2]
            x, y, z = grid
            status, found = current()
            switch = status or int(found) != primary
            if switch and (status := driver.cuCtxPushCurrent(context.handle)[0]):
                raise context.error("cuCtxPushCurrent", status)
            try:
                (status,) = launch(
                    function, x, y, z, bx, by, bz, shared_bytes, stream or default, pointers, 0
                )
            finally:
                if switch:
                    driver.cuCtxPopCurrent()
            if status:
                raise context.error("cuLaunchKernel", status)
            spare.append(record)

        return start

    def _launch_with_attributes(self, shape: LaunchShape) -> Callable[..., Any]:
        """Return a function like cuLaunchKernel that also sets the shape's attributes."""
        driver, attributes = self._context.driver, []
        names = driver.CUlaunchAttributeID
        if shape.dependent:
            attributes.append(self._image.loader.dependent_attribute)
        if shape.cooperative:
            attributes.append(driver.CUlaunchAttribute())
            attributes[-1].id = names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attributes[-1].value.cooperative = 1
        if shape.cluster:
            if math.prod(shape.cluster) > PORTABLE_CLUSTER:
                self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
            attributes.append(driver.CUlaunchAttribute())
            attributes[-1].id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            size = attributes[-1].value.clusterDim
            size.x, size.y, size.z = shape.cluster

        # A configuration is slow to make, so each is used again, by one launch at a time.
        spare: list[Any] = []

        def launch(function: Any, x: int, y: int, z: int, *rest: Any) -> Any:
            try:
                config = spare.pop()
            except IndexError:
                config = driver.CUlaunchConfig()
                config.blockDimX, config.blockDimY, config.blockDimZ = shape.block
                config.sharedMemBytes = shape.shared_bytes
                config.attrs, config.numAttrs = attributes, len(attributes)
            config.gridDimX, config.gridDimY, config.gridDimZ, config.hStream = x, y, z, rest[4]
            result = driver.cuLaunchKernelEx(config, function, *rest[5:])
            spare.append(config)
            return result

        return launch
