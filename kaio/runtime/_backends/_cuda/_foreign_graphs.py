"""Keeps alive what other libraries' graphs use, until the driver destroys each graph."""

import ctypes
import threading
from ctypes import byref, c_int, c_uint64, c_void_p

from kaio.runtime._backends._cuda._context import Context

_CAPTURING = 1

# The driver reports a graph's destruction from its own thread, where running Python could deadlock.
# So the callback is CPython's C function that releases a lock, and kaio polls the lock later.
_new_lock = ctypes.PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, c_void_p).value


class CudaForeignGraphs:
    def __init__(self, context: Context) -> None:
        self._context = context
        #: For each capture's id: the lock that is held until its graph is destroyed, and the kept
        #: objects by their ids.
        self._graphs: dict[int, tuple[int, dict[int, object]]] = {}
        # Reentrant, because dropping a kept object may run any finaliser.
        self._lock = threading.RLock()

    def kept_by(self, stream: int) -> dict[int, object]:
        status, number, graph = c_int(), c_uint64(), c_void_p()
        outputs = byref(status), byref(number), byref(graph), None, None
        self._context.call_v12("cuStreamGetCaptureInfo", c_void_p(stream), *outputs)
        if status.value != _CAPTURING:  # the capture has failed, so there will be no graph
            return {}
        with self._lock:
            if number.value not in self._graphs:
                self.drop_destroyed()
                self._graphs[number.value] = self._lock_held_by(graph.value), {}
            return self._graphs[number.value][1]

    def _lock_held_by(self, graph: int | None) -> int:
        call, driver = self._context.call_relaxed, self._context.driver
        lock: int = _new_lock()
        _acquire(lock, 0)
        unwaited = int(driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        moved = int(driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        owner = call("cuUserObjectCreate", lock, _RELEASE, 1, unwaited)
        call("cuGraphRetainUserObject", graph, owner, 1, moved)
        return lock

    def keeps(self, item: object) -> bool:
        self.drop_destroyed()
        return any(id(item) in kept for _, kept in [*self._graphs.values()])

    def drop_destroyed(self) -> None:
        with self._lock:
            gone = [number for number, (lock, _) in [*self._graphs.items()] if _acquire(lock, 0)]
            for number in gone:
                _free_lock(self._graphs.pop(number)[0])

    def wait_for_default_stream(self) -> None:
        self._context.wait_for_default_stream()
