"""A GPU's memory, from a stream-ordered pool where there is one, and pinned host memory."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from kaio._errors import CudaError, OutOfMemoryError
from kaio.runtime._backends._backend import Bytes, DeviceInfo, MemoryInfo
from kaio.runtime._backends._cuda._context import INVALID_VALUE, OUT_OF_MEMORY, Context
from kaio.runtime._backends._host import bytes_at

#: The pool keeps up to this share of the GPU's memory when it is free. More would starve other
#: libraries.
_KEPT_SHARE = 1 / 16


class DeviceMemory:
    def __init__(self, context: Context, ordinal: int, info: DeviceInfo) -> None:
        self._context = context
        self._ordinal = ordinal
        self._info = info
        self._used = 0
        #: The ids of the live arrays from `allocate_pinned`.
        self.pinned: set[int] = set()
        # Reentrant, because the garbage collector may free a buffer at any point.
        self._lock = threading.RLock()

    @functools.cached_property
    def _pool(self) -> Any:
        """kaio's own pool, or None. The default pool's settings affect other libraries too."""
        context, driver = self._context, self._context.driver
        if not context.attribute("MEMORY_POOLS_SUPPORTED"):
            return None
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._ordinal
        pool = context.call_relaxed("cuMemPoolCreate", properties)
        kept = driver.cuuint64_t(int(self._info.total_memory * _KEPT_SHARE))
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        context.call_relaxed("cuMemPoolSetAttribute", pool, threshold, kept)
        return pool

    @functools.cached_property
    def _free_stream(self) -> Any:
        """A stream that waits for a buffer's last uses and frees it, so that no other must wait."""
        flags = self._context.driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self._context.call_relaxed("cuStreamCreate", int(flags))

    def allocate(self, nbytes: int, stream: int) -> int:
        context, address = self._context, None
        with self._lock:
            pool = self._pool
        if nbytes <= self._info.total_memory and pool is None:
            address = context.ask(OUT_OF_MEMORY, "cuMemAlloc", nbytes)
        elif nbytes <= self._info.total_memory:
            stream = stream or context.default_stream()
            address = context.ask(OUT_OF_MEMORY, "cuMemAllocFromPoolAsync", nbytes, pool, stream)
        if address is None:
            memory = self.describe()
            raise OutOfMemoryError(
                f"can't allocate {nbytes} bytes on {self._info.name}, which has {memory.free} of "
                f"{self._info.total_memory} free; kaio's buffers take {memory.used}",
                nbytes,
            )
        with self._lock:
            self._used += nbytes
        return int(address)

    def free(self, address: int, nbytes: int, after: Sequence[Any]) -> None:
        """Free memory after some events. If there are any, one must be the default stream's."""
        context = self._context
        if self._pool is None:
            context.call_relaxed("cuMemFree", address)  # this waits for the whole device
        else:
            stream = self._free_stream if after else context.default_stream()
            for event in after:
                context.call_relaxed("cuStreamWaitEvent", stream, event, 0)
            context.call_relaxed("cuMemFreeAsync", address, stream)
        with self._lock:
            self._used -= nbytes

    def describe(self) -> MemoryInfo:
        context, reserved = self._context, self._used
        if (pool := vars(self).get("_pool")) is not None:
            which = context.driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
            reserved = int(context.call_relaxed("cuMemPoolGetAttribute", pool, which))
        return MemoryInfo(self._used, reserved, int(context.call_relaxed("cuMemGetInfo")[0]))

    def trim(self) -> None:
        if (pool := vars(self).get("_pool")) is not None:
            self._context.call_relaxed("cuMemPoolTrimTo", pool, 0)

    def _pin(self, nbytes: int, flags: int) -> int:
        # Check the size first, since the driver would lock every free page before it failed.
        fits = nbytes <= _host_memory()
        host = self._context.ask(OUT_OF_MEMORY, "cuMemHostAlloc", nbytes, flags) if fits else None
        if host is None:
            raise OutOfMemoryError(f"can't pin {nbytes} bytes of the host's memory", nbytes)
        return int(host)

    def allocate_pinned(self, nbytes: int) -> Bytes:
        host = self._pin(nbytes, self._context.driver.CU_MEMHOSTALLOC_PORTABLE)
        data = bytes_at(host, nbytes)
        # Every view has this array as its `base`, which is how `owns_pinned` recognises views.
        self.pinned.add(id(data))
        weakref.finalize(data, self._unpin, id(data), host).atexit = False
        return data

    def _unpin(self, identity: int, host: int) -> None:
        self.pinned.discard(identity)
        with contextlib.suppress(CudaError):  # the context is lost, or this is a forked child
            self._context.wait_for_default_stream()
        self._context.release("cuMemFreeHost", host)

    def allocate_mapped(self, nbytes: int) -> tuple[int, Bytes]:
        host = self._pin(nbytes, self._context.driver.CU_MEMHOSTALLOC_DEVICEMAP)
        address = self._context.call_relaxed("cuMemHostGetDevicePointer", host, 0)
        return int(address), bytes_at(host, nbytes)

    def is_pinned(self, data: Bytes) -> bool:
        which = self._context.driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        ask = self._context.ask
        return ask(INVALID_VALUE, "cuPointerGetAttribute", which, data.ctypes.data) is not None


def _host_memory() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):  # Windows has no sysconf
        return 1 << 48
