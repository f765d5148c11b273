"""A loaded kernel: checks a configuration against it, and supplies its hidden parameters."""

import math
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from kaio import ir
from kaio._cache import BoundedDict
from kaio._errors import InvalidConfigError, KernelError
from kaio._types._signature import Signature
from kaio.ir._nodes import place
from kaio.runtime._backends._backend import (
    DEFAULT_STREAM,
    PER_THREAD_STREAM,
    Dim3,
    Direct,
    Image,
    LaunchShape,
    Start,
)
from kaio.runtime._launch._classes import Reciprocals
from kaio.runtime._launch._config import Setup
from kaio.runtime._queue import _log
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._dispatch import Access, Allocation, Dispatcher, Foreign, Tracked

#: A generated fast path. Given a grid and a fallback, it returns a launch function. That function
#: launches calls like the one it was generated for and returns None. It passes any other call to
#: the fallback.
Wrapper = Callable[[Dim3, Callable[..., Any]], Callable[..., Any]]

_CACHED_WRAPPERS = 256

_barrier_words: dict[tuple[Dispatcher, int, int], Allocation] = {}


class Executable:
    """A kernel that is loaded on a device.

    With `checked`, each launch waits, so that it can report a fault without losing the context.
    """

    has_run = False
    #: The memory of its module's variables, if it has any. Launches are ordered with their uses.
    variables: Tracked | None = None
    #: The graphs that captured it. It is set for a Module's kernels, which `close` must not unload
    #: while a graph needs them.
    graphs: "weakref.WeakSet[Any] | None" = None
    _dumped_to = ""

    def __init__(
        self,
        device: DeviceState,
        image: Image,
        kernel: ir.Kernel,
        code: ir.PtxModule | str | None,
        checked: bool = False,
    ) -> None:
        """`code` is the IR or PTX that the image was loaded from, or None for machine code."""
        self._code = code
        self.device = device
        self.name = kernel.name
        self.signature = kernel.interface if isinstance(kernel.interface, Signature) else None
        self._backend = device._backend
        self._max_block = kernel.max_block
        self._max_cluster = kernel.max_cluster_rank
        self._checked = checked
        by_name, nbytes = place(kernel.params)
        offsets = tuple(by_name[param.name] for param in kernel.passed_params())
        self.entry = image.entry(kernel.name, offsets, nbytes, self.signature)
        hidden = bool(self.signature.sites) + self.signature.cooperative if self.signature else 0
        #: The offsets and total size of the parameters, without the log and the barrier word.
        self.offsets = offsets[: len(offsets) - hidden]
        self.nbytes = offsets[-hidden] if hidden else nbytes
        #: The wrappers generated for it, keyed by their code and what that refers to.
        self.wrappers = BoundedDict[object, Wrapper](_CACHED_WRAPPERS)
        #: For each tensor map, its array's path and a function from that array's parameters to the
        #: map.
        self.tensor_maps: list[tuple[str, Callable[..., bytes]]] = []
        divisors = self.signature.divisors if self.signature else ()
        self.reciprocals = Reciprocals(divisors, kernel.params) if divisors else None
        if self.signature and self.signature.tensor_maps:
            from kaio.runtime._launch._tensor_maps import encoders

            self.tensor_maps = encoders(self._backend, self.name, self.signature)

    def dump(self) -> None:
        """Write the PTX to the folder that KAIO_DUMP_PTX names, if it has not been yet."""
        folder = os.environ.get("KAIO_DUMP_PTX")
        if folder and folder != self._dumped_to and self._code is not None:
            from kaio.runtime._launch._dump import dump

            dump(folder, self.name, self._code, self.signature)
            self._dumped_to = folder

    def pack(self, parameters: list[bytes]) -> bytes:
        packed = bytearray(self.nbytes)
        for offset, data in zip(self.offsets, parameters, strict=True):
            packed[offset : offset + len(data)] = data
        return bytes(packed)

    def submit(
        self,
        work: Callable[[int], object],
        asked: int | None,
        accesses: Sequence[Access],
        foreign: Sequence[Foreign],
    ) -> None:
        """Queue work that launches this kernel, in order with all else that uses its memory."""
        dispatcher = self.device._dispatcher
        if self.variables is not None:
            accesses = [*accesses, Access(self.variables, 0, 1 << 64, False)]
        if self.graphs is not None and dispatcher.recording is not None:
            self.graphs.add(dispatcher.recording)
        dispatcher.submit(work, asked, accesses, foreign)

    @property
    def reserved_shared(self) -> int:
        return self.signature.reserved_shared if self.signature else 0

    def prepare(self, setup: Setup, waits: bool) -> Start:
        """Check a setup, and return its launch function. `waits`: the caller will wait for it."""
        signature, shared = self.signature, setup.shared_bytes + self.reserved_shared
        cooperative = setup.cooperative or bool(signature and signature.cooperative)
        threads, cluster = math.prod(setup.block), self._cluster(setup.cluster)
        self.check_threads(threads)
        self.check_shared(shared)
        # The blocks of a cooperative launch need the whole device, so they can't start early.
        dependent = setup.dependent and self._backend.has_dependent_launch and not cooperative
        shape = LaunchShape(setup.block, shared, cooperative, cluster, dependent)
        start = self.entry.prepare(shape)
        if signature and (signature.sites or signature.cooperative):
            start = self._with_hidden_parameters(start, signature, waits)
        if cooperative:
            start = self._if_resident(start, threads, shared)
        return _if_whole_clusters(start, cluster) if cluster else start

    def direct(self, setup: Setup) -> Direct | None:
        """Return the parts for an inlined launch, or None if `prepare` adds steps of its own."""
        signature = self.signature
        if setup.cooperative or setup.cluster:
            return None
        if signature and (signature.sites or signature.cooperative):
            return None
        dependent = setup.dependent and self._backend.has_dependent_launch
        return self.entry.direct(setup.block, setup.shared_bytes + self.reserved_shared, dependent)

    def _cluster(self, asked: Dim3 | None) -> Dim3 | None:
        required, info = self.entry.required_cluster, self._backend.info
        if required and asked not in (None, required):
            raise InvalidConfigError(
                f"{self.name} was compiled for the cluster {required}, and can't run with {asked}"
            )
        cluster = asked or required
        if cluster is None:
            if self.entry.needs_cluster:
                raise InvalidConfigError(f"{self.name} runs only in clusters: pass cluster=...")
        elif not info.max_cluster:
            raise InvalidConfigError(f"clusters need sm_90 or later, and this is {info.target}")
        elif math.prod(cluster) > (most := min(info.max_cluster, self._max_cluster or 1 << 31)):
            raise InvalidConfigError(
                f"the cluster {cluster} has {math.prod(cluster)} blocks, and one of {self.name} "
                f"on {info.target} can have at most {most}"
            )
        return cluster

    def check_threads(self, threads: int) -> None:
        most = self.entry.max_threads
        if self._max_block and threads > math.prod(self._max_block):
            reason, most = f"declares .maxntid {self._max_block}", math.prod(self._max_block)
        elif threads > most:
            reason = f"uses {self.entry.registers} registers per thread"
        else:
            return
        raise InvalidConfigError(
            f"{self.name} {reason}, so a block can have at most {most} threads, not {threads}"
        )

    def check_shared(self, dynamic: int) -> None:
        total, info = self.entry.static_shared + dynamic, self._backend.info
        if total > info.max_shared:
            raise InvalidConfigError(
                f"{self.name} needs {total} bytes of shared memory per block "
                f"({self.entry.static_shared} static and {dynamic} dynamic), "
                f"and {info.target} allows {info.max_shared}"
            )

    def _if_resident(self, start: Start, threads: int, shared: int) -> Start:
        each = self.entry.blocks_per_multiprocessor(threads, shared)
        most = each * self._backend.info.multiprocessors

        def start_if_resident(grid: Dim3, stream: int, params: bytes) -> None:
            if math.prod(grid) > most:
                raise InvalidConfigError(
                    f"a cooperative launch runs all its blocks at once, and {self.device} holds "
                    f"{most} blocks of {self.name} with {threads} threads, not {math.prod(grid)}: "
                    "use fewer blocks that each do more"
                )
            start(grid, stream, params)

        return start_if_resident

    def _with_hidden_parameters(self, start: Start, signature: Signature, waits: bool) -> Start:
        dispatcher, backend, sites = self.device._dispatcher, self._backend, signature.sites
        prints = _log.prints(sites)
        waits = bool(sites) and (waits or prints or self._checked or backend.synchronous)
        shared_log = _address(_log.mapped_log(backend, sites)) if sites and not waits else b""
        may_lose_context = signature.needs_all_threads and not backend.synchronous
        waited_log = _log.HostLog if may_lose_context else _log.WaitedLog

        def start_with_hidden(grid: Dim3, stream: int, params: bytes) -> None:
            word = _address(_barrier_word(dispatcher, stream)) if signature.cooperative else b""
            try:
                if not waits:
                    start(grid, stream, params + shared_log + word)
                elif not backend.is_capturing(stream):
                    log = waited_log(dispatcher, sites, stream)
                    params += _address(log.parameter) + word
                    _log.run_and_report(backend, lambda: start(grid, stream, params), [log], stream)
                elif (recording := dispatcher.recording) is not None:
                    log = waited_log(dispatcher, sites)
                    start(grid, stream, params + _address(log.parameter) + word)
                    recording.logs.append(log)
                else:
                    if prints:
                        message = f"{self.name} can't print from another library's CUDA graph"
                        warnings.warn(message, stacklevel=2)
                    start(grid, stream, params + _address(_log.mapped_log(backend, sites)) + word)
            except KernelError:
                # The kernel may have stopped inside a barrier and left the word dirty.
                _barrier_words.pop(_word_key(dispatcher, stream), None)
                raise

        return start_with_hidden


def _if_whole_clusters(start: Start, cluster: Dim3) -> Start:
    def start_if_whole(grid: Dim3, stream: int, params: bytes) -> None:
        if grid[0] % cluster[0] or grid[1] % cluster[1] or grid[2] % cluster[2]:
            raise InvalidConfigError(
                f"the grid {grid} counts blocks, so it must be a multiple of the cluster {cluster}"
            )
        start(grid, stream, params)

    return start_if_whole


def _address(address: int) -> bytes:
    return address.to_bytes(8, "little")


def _word_key(dispatcher: Dispatcher, stream: int) -> tuple[Dispatcher, int, int]:
    return dispatcher, stream, threading.get_ident() if stream == PER_THREAD_STREAM else 0


def _barrier_word(dispatcher: Dispatcher, stream: int) -> int:
    """Return the grid barrier's word. Launches on one stream never overlap, so they share it."""
    backend = dispatcher.backend
    if (recording := dispatcher.recording) is not None:
        own = Allocation(dispatcher, 4)
        recording.accesses.add(Access(own, own.address, own.address + 4, True))
        address = own.address
    elif backend.is_capturing(stream):
        # Another library's graph may be replayed at any time, so its word is never freed.
        address = backend.allocate(4, DEFAULT_STREAM)
    else:
        key = _word_key(dispatcher, stream)
        if key not in _barrier_words:
            word = Allocation(dispatcher, 4, stream)
            backend.zero(word.address, 4, stream)
            _barrier_words.setdefault(key, word)
        return _barrier_words[key].address
    backend.zero(address, 4, stream)
    return address
