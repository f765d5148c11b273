"""torch and CuPy behind one interface, with stand-ins for them that work on the fake driver."""

import contextlib
import functools
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from kaio._torch_hooks import quick_calls


class Torch:
    def __init__(self, device):
        self.torch, self.place = pytest.importorskip("torch"), str(device)

    def array(self, values):
        return self.torch.tensor(values, dtype=self.torch.float32, device=self.place)

    def assign(self, array, value):
        array.fill_(value)
        self.torch.cuda.synchronize()

    def values(self, array):
        self.torch.cuda.synchronize()
        return array.tolist()

    @contextlib.contextmanager
    def side_stream(self):
        with self.torch.cuda.stream(stream := self.torch.cuda.Stream()):
            yield stream

    @contextlib.contextmanager
    def capture(self):
        with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
            yield graph


class Cupy:
    def __init__(self, device):
        self.cupy = pytest.importorskip("cupy")

    def array(self, values):
        return self.cupy.array(values, "f4")

    def assign(self, array, value):
        array.fill(value)
        self.cupy.cuda.Device().synchronize()

    def values(self, array):
        self.cupy.cuda.Device().synchronize()
        return array.tolist()

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    @contextlib.contextmanager
    def capture(self):
        graph = SimpleNamespace()
        with self.cupy.cuda.Stream() as stream:
            stream.begin_capture()
            try:
                yield graph
            finally:
                graph.replay = functools.partial(stream.end_capture().launch, stream)


class FakeLibrary:
    """Its arrays hide a Buffer, so that the simulator reports a use after they are dropped."""

    def __init__(self, device, blocking):
        self.device, self.blocking, self.stream = device, blocking, 0

    def array(self, values):
        return self.wrap(self.device.alloc_from(values, "f4"))

    def assign(self, array, value):
        self.device.synchronize()
        array.buffer.copy_from(np.full(array.buffer.shape, value))

    def values(self, array):
        self.device.synchronize()
        return array.buffer.to_host().tolist()

    @contextlib.contextmanager
    def side_stream(self, blocking=False):
        handle = self.stream = self.device._backend._context.call("cuStreamCreate", not blocking)
        try:
            yield SimpleNamespace(cuda_stream=handle)
        finally:
            self.stream = 0

    @contextlib.contextmanager
    def capture(self):
        graph, backend = SimpleNamespace(), self.device._backend
        with self.side_stream(self.blocking):
            backend.begin_capture(self.stream)
            try:
                yield graph
            finally:
                graph.replay = functools.partial(backend.end_capture(self.stream), 0)


class FakeTorch(FakeLibrary):
    def __init__(self, device, monkeypatch):
        super().__init__(device, blocking=False)
        torch, library = pytest.importorskip("torch"), self
        monkeypatch.setattr(torch.cuda, "_initialized", True)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", self.current, raising=False)
        quick_calls.cache_clear()
        #: torch sets aside the memory that is allocated while it captures.
        self.pool = []

        class Tensor(torch.Tensor):
            __torch_function__ = torch._C._disabled_torch_function_impl
            is_cuda = True

            def get_device(self):
                return 0

            def data_ptr(self):
                return self.buffer._array.address

            def new_empty(self, shape, dtype):
                buffer = device.alloc_empty(shape, np.dtype(str(dtype).removeprefix("torch.")))
                library.pool += [buffer] * device._backend.is_capturing(library.stream)
                return library.wrap(buffer)

        self.torch, self.kind = torch, Tensor

    def array(self, values):
        """torch's own operators see a copy of the values."""
        tensor = super().array(values)
        tensor.data.copy_(self.torch.tensor(values))
        return tensor

    def current(self, ordinal):
        return self.stream

    def wrap(self, buffer):
        plain = self.torch.empty(buffer.shape, dtype=getattr(self.torch, buffer.dtype.name))
        tensor = self.torch.Tensor._make_subclass(self.kind, plain)
        tensor.buffer = buffer
        return tensor


class FakeCupyArray:
    device = contextlib.nullcontext()
    flags = SimpleNamespace(c_contiguous=True)

    def __init__(self, buffer):
        self.buffer, self.dtype, self.shape = buffer, buffer.dtype, buffer.shape
        self.strides = tuple(stride * buffer.dtype.itemsize for stride in buffer._array.strides)
        self.data = SimpleNamespace(ptr=buffer._array.address, device_id=0)


class FakeCupy(FakeLibrary):
    def __init__(self, device, monkeypatch):
        super().__init__(device, blocking=True)
        # A class of its own, so that no launch wrapper of an earlier fake driver takes it.
        self.wrap = type("ndarray", (FakeCupyArray,), {})
        module = SimpleNamespace(
            ndarray=self.wrap,
            empty=lambda shape, dtype: self.wrap(device.alloc_empty(shape, dtype)),
            cuda=SimpleNamespace(get_current_stream=lambda _: SimpleNamespace(ptr=self.stream)),
        )
        monkeypatch.setitem(sys.modules, "cupy", module)
