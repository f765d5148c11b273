"""A stand-in for the CUDA driver with two GPUs, whose kernels run on the simulator.

It has the real bindings' types, and is strict about contexts, captures and the order of work.
"""

import ctypes
import itertools
import threading
from ctypes import POINTER, c_float, c_int, c_uint64, c_void_p

import numpy as np
from cuda.bindings import driver as real

import kaio
from kaio import ir
from kaio.ir._nodes import place
from kaio.runtime._backends._backend import LaunchShape, Tensor
from kaio.runtime._backends._host import bytes_at
from kaio.runtime._backends._simulator import SimulatorBackend
from kaio.sim._memory import SLOT_BITS
from tests.runtime.fake_queues import Graph, Queues

Result = real.CUresult
TOTAL_MEMORY = 1 << 31
#: These need no context, or choose one.
CONTEXT_FREE = ("cuInit", "cuDevice", "cuCtxGet", "cuCtxPush", "cuCtxPop", "cuThread", "cuGetProc")
CONTEXT_FREE += ("cuPointer", "cuDriver")
TENSOR_ELEMENTS = {f"UINT{bits}": (f"u{bits}", bits // 8) for bits in (8, 16, 32, 64)}
TENSOR_ELEMENTS |= {f"INT{bits}": (f"s{bits}", bits // 8) for bits in (32, 64)}
TENSOR_ELEMENTS |= {f"FLOAT{bits}": (f"f{bits}", bits // 8) for bits in (16, 32, 64)}
TENSOR_ELEMENTS |= {"BFLOAT16": ("bf16", 2), "TFLOAT32": ("tf32", 4)}
WITH_OUTPUT_ON_FAILURE = ("cuPointerGetAttribute", "cuGetProcAddress")
#: The bindings load each function in its newest version, which for these is later than 12.0.
NEWER = {"cuEventElapsedTime": 12080, "cuStreamGetCaptureInfo": 12030, "cuFuncGetName": 12030}
NEWER |= dict.fromkeys(["cuModuleGetFunctionCount", "cuFuncGetParamInfo"], 12040)
#: The parameters of the functions whose addresses it gives out.
C_FUNCTIONS = {
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "cuStreamIsCapturing": (c_void_p, POINTER(c_int)),
    "cuStreamGetCaptureInfo": (c_void_p, POINTER(c_int), *[POINTER(c_uint64)] * 4),
}


class Refused(Exception):
    def __init__(self, name):
        self.status = getattr(Result, f"CUDA_ERROR_{name}")


class Gpu:
    def __init__(self, ordinal, queues):
        self.ordinal = ordinal
        self.context = 0x1000 + ordinal
        self.default = queues.create(self)
        self.fault = None

    def run(self, action):
        try:
            if self.fault is None:
                action()
        except kaio.KernelError as error:
            self.fault = error


class FakeDriver:
    def __init__(self):
        self.queues = Queues()
        self.gpus = [Gpu(ordinal, self.queues) for ordinal in range(2)]
        self.simulator = SimulatorBackend(ir.Target("sm_90a"), checks=False)
        self.attributes = {
            "COMPUTE_CAPABILITY_MAJOR": 9,
            "COMPUTE_CAPABILITY_MINOR": 0,
            "MULTIPROCESSOR_COUNT": 4,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": self.simulator.info.max_shared,
            "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
            "L2_CACHE_SIZE": 1 << 16,
            "MEMORY_POOLS_SUPPORTED": 1,
        }
        self.version = 13000
        #: The newest PTX that it loads.
        self.ptx_version = 99, 0
        #: The name of every function called.
        self.calls = []
        #: Streams, events, modules, functions, graphs and pinned memory, by handle.
        self.objects = {}
        self._handles = itertools.count(0x2000)
        self._owners = {}
        self._callbacks = []
        self._thread = threading.local()
        self._lock = threading.RLock()

    def __getattr__(self, name):
        if not (name.startswith("cu") and name[2].isupper()):
            return getattr(real, name)
        if NEWER.get(name, 0) > self.version:
            raise RuntimeError(f'Function "{name}" not found')
        return self.checked(name)

    def checked(self, name):
        function = getattr(Calls, name)

        def call(*arguments):
            with self._lock:
                self.calls.append(name)
                try:
                    needs_context = not name.startswith(CONTEXT_FREE)
                    if needs_context:
                        self.check()
                    output = function(self, *arguments)
                    if needs_context:
                        self.check()
                except Refused as refusal:
                    return refusal.status, *[None] * (name in WITH_OUTPUT_ON_FAILURE)
                outputs = output if isinstance(output, tuple) else (output,)
                return Result.CUDA_SUCCESS, *(each for each in outputs if each is not None)

        return call

    @property
    def stack(self):
        return vars(self._thread).setdefault("stack", [])

    @property
    def gpu(self):
        return self.stack[-1]

    def check(self):
        if not self.stack:
            raise Refused("INVALID_CONTEXT")
        if self.gpu.fault:
            raise Refused("ILLEGAL_ADDRESS")

    def keep(self, value):
        handle = next(self._handles)
        self.objects[handle] = self.gpu, value
        return handle

    def find(self, handle, anywhere=False):
        gpu, value = self.objects.get(int(handle), (None, None))
        if gpu is None or not (anywhere or gpu is self.gpu):
            raise Refused("INVALID_HANDLE")
        return value

    def drop(self, handle):
        self.find(handle)
        del self.objects[int(handle)]

    def queue(self, stream):
        assert int(stream), "a setting of the bindings makes 0 mean each thread's own stream"
        if int(stream) != 1:
            return self.find(stream)
        for graph in self.blocking_captures():
            graph.is_spoilt = True
            raise Refused("STREAM_CAPTURE_IMPLICIT")
        return self.gpu.default

    def blocking_captures(self):
        graphs = [queue.captured for queue in self.queues.blocking(self.gpu)]
        return [graph for graph in graphs if graph is not None]

    def add(self, stream, item):
        self.queues.add(self.queue(stream), item)

    def wait_for(self, stream):
        queue = self.queue(stream)
        if queue.captured is not None:
            raise Refused("STREAM_CAPTURE_UNSUPPORTED")
        queue.run_to(queue.end[1])

    def allocate(self, nbytes):
        if self.simulator.memory().used + nbytes > TOTAL_MEMORY:
            raise Refused("OUT_OF_MEMORY")
        address = self.simulator.allocate(nbytes, 0)
        self._owners[address >> SLOT_BITS] = self.gpu
        return address

    def own(self, *addresses):
        if any(self._owners.get(address >> SLOT_BITS) is not self.gpu for address in addresses):
            raise Refused("INVALID_VALUE")

    def pinned(self, address):
        arrays = [value for _, value in self.objects.values() if isinstance(value, np.ndarray)]
        return any(0 <= address - array.ctypes.data < array.nbytes for array in arrays)

    def launch(self, function, grid, shape, stream, pointers):
        entry, kernel, limits = self.find(function)
        if shape.shared_bytes > limits["MAX_DYNAMIC_SHARED_SIZE_BYTES"] or 0 in grid:
            raise Refused("INVALID_VALUE")
        offsets, nbytes = place(kernel.params)
        params = bytearray(nbytes)
        passed = kernel.passed_params()
        addresses = (ctypes.c_uint64 * len(passed)).from_address(pointers)
        for param, address in zip(passed, addresses, strict=True):
            at = offsets[param.name]
            params[at : at + param.nbytes] = ctypes.string_at(address, param.nbytes)
        self.add(stream, lambda: entry.prepare(shape)(grid, 0, bytes(params)))


class Calls:
    """The driver's functions. Each is given the FakeDriver, and returns its outputs."""

    def cuInit(self, flags):
        return

    def cuDriverGetVersion(self):
        return self.version

    def cuGetProcAddress(self, name, version, flags):
        if name.decode() not in C_FUNCTIONS or version > self.version:
            raise Refused("NOT_FOUND")
        call, kind = (
            self.checked(name.decode()),
            ctypes.CFUNCTYPE(c_int, *C_FUNCTIONS[name.decode()]),
        )
        self._callbacks.append(kind(lambda *arguments: int(call(*arguments)[0])))
        return ctypes.cast(self._callbacks[-1], c_void_p).value

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return mode

    def cuDeviceGetCount(self):
        return len(self.gpus)

    def cuDeviceGet(self, ordinal):
        return ordinal

    def cuDeviceGetName(self, length, ordinal):
        return f"Fake GPU {ordinal}".encode().ljust(length, b"\0")

    def cuDeviceTotalMem(self, ordinal):
        return TOTAL_MEMORY

    def cuDeviceGetAttribute(self, which, ordinal):
        return self.attributes[which.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, ordinal):
        return self.gpus[ordinal].context

    def cuCtxGetCurrent(self):
        return self.gpu.context if self.stack else 0

    def cuCtxPushCurrent(self, context):
        self.stack.extend(gpu for gpu in self.gpus if gpu.context == context)

    def cuCtxPopCurrent(self):
        return self.stack.pop().context

    def cuCtxSynchronize(self):
        if any(queue.captured is not None for queue in self.queues.all):
            raise Refused("STREAM_CAPTURE_UNSUPPORTED")
        self.queues.drain(self.gpu)

    def cuPointerGetAttribute(self, which, address):
        if gpu := self._owners.get(address >> SLOT_BITS):
            return gpu.ordinal
        if not self.pinned(address):
            raise Refused("INVALID_VALUE")
        return 0

    def cuMemPoolCreate(self, properties):
        assert properties.location.id == self.gpu.ordinal
        return self.keep("pool")

    def cuMemPoolSetAttribute(self, pool, which, value):
        self.find(pool)

    def cuMemPoolGetAttribute(self, pool, which):
        return self.simulator.memory().used

    def cuMemPoolTrimTo(self, pool, nbytes):
        self.find(pool)

    def cuMemGetInfo(self):
        return TOTAL_MEMORY - self.simulator.memory().used, TOTAL_MEMORY

    def cuMemAlloc(self, nbytes):
        return self.allocate(nbytes)

    def cuMemFree(self, address):
        self.queues.drain(self.gpu)
        self.simulator.free(address, 0, ())

    def cuMemAllocFromPoolAsync(self, nbytes, pool, stream):
        address = self.allocate(nbytes)
        # Until the stream gets here the memory is its last owner's, who may overwrite it.
        self.add(stream, lambda: self.simulator._memory.fill(address, min(nbytes, 4096), 0xFF))
        return address

    def cuMemFreeAsync(self, address, stream):
        self.own(address)
        self.add(stream, lambda: self.simulator.free(address, 0, ()))

    def cuMemHostAlloc(self, nbytes, flags):
        address, data = self.simulator.allocate_mapped(nbytes)
        self.objects[data.ctypes.data] = self.gpu, data
        self.objects[-data.ctypes.data] = self.gpu, address
        return data.ctypes.data

    def cuMemHostGetDevicePointer(self, host, flags):
        return self.find(-host)

    def cuMemFreeHost(self, host):
        self.simulator.free(self.find(-host), 0, ())
        self.find(host).fill(0xFF)
        self.drop(host)
        self.drop(-host)

    def cuMemsetD8Async(self, address, value, nbytes, stream):
        self.own(address)
        self.add(stream, lambda: self.simulator._memory.fill(address, nbytes, value))

    def cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        self.own(target, source)
        self.add(stream, lambda: self.simulator.copy(target, source, nbytes, 0))

    def cuMemcpyHtoDAsync(self, address, host, nbytes, stream):
        data = bytes_at(host, nbytes) if self.pinned(host) else bytes_at(host, nbytes).copy()
        self.add(stream, lambda: self.simulator.write(address, data, 0))

    def cuMemcpyDtoHAsync(self, host, address, nbytes, stream):
        self.add(stream, lambda: self.simulator.read(address, bytes_at(host, nbytes), 0))
        if not self.pinned(host):
            self.wait_for(stream)

    def cuStreamCreate(self, flags):
        blocking = flags != real.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self.keep(self.queues.create(self.gpu, blocking))

    def cuStreamCreateWithPriority(self, flags, priority):
        return Calls.cuStreamCreate(self, flags)

    cuStreamDestroy = cuModuleUnload = cuGraphDestroy = cuEventDestroy = FakeDriver.drop
    cuStreamSynchronize = FakeDriver.wait_for

    def cuStreamQuery(self, stream):
        if self.queue(stream).pending:
            raise Refused("NOT_READY")

    def cuStreamWaitEvent(self, stream, event, flags):
        if self.queue(stream).captured is not None:
            raise Refused("STREAM_CAPTURE_ISOLATION")
        self.add(stream, tuple(self.find(event, anywhere=True)))

    def cuEventCreate(self, flags):
        return self.keep([])

    def cuEventRecord(self, event, stream):
        queue = self.queue(stream)
        if queue.blocking:
            self.add(stream, queue.end)  # so that it follows the default stream
        self.find(event)[:] = queue.end

    def cuEventQuery(self, event):
        queue, count = self.find(event)
        if queue.done < count:
            raise Refused("NOT_READY")

    def cuEventSynchronize(self, event):
        queue, count = self.find(event)
        queue.run_to(count)

    def cuEventElapsedTime(self, milliseconds, first, second):
        """One millisecond for each piece of work."""
        milliseconds[0] = self.find(second)[1] - self.find(first)[1]

    def cuStreamIsCapturing(self, stream, status=None):
        if stream == 1 and self.blocking_captures():
            raise Refused("STREAM_CAPTURE_IMPLICIT")  # which this call alone survives
        status = [None] if status is None else status
        status[0] = int(self.queue(stream).captured is not None)
        return status[0]

    def cuStreamGetCaptureInfo(self, stream, status, number, graph, *_):
        if (captured := self.queue(stream).captured) is not None:
            status[0] = 1 + captured.is_spoilt
            number[0] = graph[0] = captured.handle

    def cuUserObjectCreate(self, pointer, destroy, count, flags):
        return self.keep(lambda: ctypes.CFUNCTYPE(None, c_void_p)(destroy)(pointer))

    def cuGraphRetainUserObject(self, graph, user_object, count, flags):
        self.find(graph).destructors.append(self.find(user_object))

    def cuStreamBeginCapture(self, stream, mode):
        graph = self.queue(stream).captured = Graph()
        graph.handle = self.keep(graph)

    def cuStreamEndCapture(self, stream):
        queue = self.queue(stream)
        graph, queue.captured = queue.captured, None
        if graph.is_spoilt:
            raise Refused("STREAM_CAPTURE_INVALIDATED")
        return graph.handle

    def cuGraphInstantiate(self, graph, flags):
        return self.keep(self.find(graph))

    def cuGraphExecDestroy(self, executable):
        if destructors := self.find(executable).destructors:
            self.queues.drain(self.gpu)
        for destructor in destructors:
            destructor()
        self.drop(executable)

    def cuGraphLaunch(self, graph, stream):
        for item in self.find(graph):
            self.add(stream, item)

    def cuModuleLoadDataEx(self, data, count, names, values):
        text = data.rstrip(b"\0").decode("ascii")
        assert text.endswith("\n"), "the real driver writes past a buffer on such text"
        version = text.partition(".version")[2].split()[0]
        if tuple(map(int, version.split("."))) > self.ptx_version:
            raise Refused("UNSUPPORTED_PTX_VERSION")
        return self.keep(self.simulator.load_ptx(text))

    def cuModuleGetFunction(self, module, name):
        image, name = self.find(module), name.decode()
        entry = image.entry(name, (), 0)
        limits = {
            "MAX_THREADS_PER_BLOCK": 1024,
            "SHARED_SIZE_BYTES": entry.static_shared,
            "MAX_DYNAMIC_SHARED_SIZE_BYTES": 49152 - entry.static_shared,
        }
        return self.keep((entry, image.kernels()[name], limits))

    def cuModuleGetGlobal(self, module, name):
        if (found := self.find(module).symbol(name.decode())) is None:
            raise Refused("NOT_FOUND")
        self._owners[found[0] >> SLOT_BITS] = self.gpu
        return found

    def cuFuncGetAttribute(self, which, function):
        return self.find(function)[2].get(which.name.removeprefix("CU_FUNC_ATTRIBUTE_"), 0)

    def cuFuncSetAttribute(self, function, which, value):
        self.find(function)[2][which.name.removeprefix("CU_FUNC_ATTRIBUTE_")] = value

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared_bytes):
        return self.find(function)[0].blocks_per_multiprocessor(threads, shared_bytes)

    def cuTensorMapEncodeTiled(self, kind, rank, address, shape, strides, box, steps, *modes):
        shape, strides, box = ([int(each) for each in row] for row in (shape, strides, box))
        element, itemsize = TENSOR_ELEMENTS[kind.name.removeprefix("CU_TENSOR_MAP_DATA_TYPE_")]
        span = int(modes[1].name.removeprefix("CU_TENSOR_MAP_SWIZZLE_").removesuffix("B"))
        if (
            {len(shape), len(strides) + 1, len(box), len(steps)} != {rank}
            or any(each % 16 for each in (address, *strides, box[0] * itemsize))
            or not (min(shape + box) > 0 and max(box) <= 256 and box[0] * itemsize <= span)
        ):
            raise Refused("INVALID_VALUE")
        made = real.CUtensorMap()
        data = self.simulator.tensor_map(Tensor(address, shape, strides, box, element, span))
        ctypes.memmove(made.getPtr(), data, len(data))
        return made

    def cuLaunchKernel(self, function, x, y, z, bx, by, bz, shared_bytes, stream, pointers, extra):
        self.launch(function, (x, y, z), LaunchShape((bx, by, bz), shared_bytes), stream, pointers)

    def cuLaunchKernelEx(self, config, function, pointers, extra):
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        block = config.blockDimX, config.blockDimY, config.blockDimZ
        shape = LaunchShape(block, config.sharedMemBytes)
        for attribute in config.attrs:
            if attribute.id == real.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
                shape = shape._replace(cooperative=True)
            elif attribute.id.name.endswith("PROGRAMMATIC_STREAM_SERIALIZATION"):
                shape = shape._replace(dependent=True)
            else:
                size = attribute.value.clusterDim
                shape = shape._replace(cluster=(size.x, size.y, size.z))
        self.launch(function, grid, shape, config.hStream, pointers)
