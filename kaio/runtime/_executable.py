"""A loaded kernel: checks a configuration against it, and supplies its hidden parameters."""

import math
import warnings
from typing import TYPE_CHECKING

from kaio import ir
from kaio._errors import InvalidConfigError, KernelError
from kaio._signature import Signature
from kaio.ir._nodes import place
from kaio.runtime import _log
from kaio.runtime._backend import Backend, Dim3, Direct, Image, Start
from kaio.runtime._buffer import Allocation
from kaio.runtime._config import Setup
from kaio.runtime._device import Device

if TYPE_CHECKING:
    from kaio.runtime._launchable import Wrapper

_barrier_words: dict[tuple[Backend, int], Allocation] = {}


class Executable:
    """With `checked`, a launch waits so that it can report a fault and keep the context."""

    has_run = False

    def __init__(
        self, device: Device, image: Image, kernel: ir.Kernel, checked: bool = False
    ) -> None:
        self.device = device
        self.name = kernel.name
        self.signature = kernel.interface if isinstance(kernel.interface, Signature) else None
        self._backend = device._backend
        self._max_block = kernel.max_block
        self._checked = checked
        by_name, nbytes = place(kernel.params)
        offsets = tuple(by_name.values())
        self._entry = image.entry(kernel.name, offsets, nbytes)
        hidden = bool(self.signature.sites) + self.signature.cooperative if self.signature else 0
        #: Where the parameters that come from arguments lie, and the room that they take.
        self.offsets = offsets[: len(offsets) - hidden]
        self.nbytes = offsets[-hidden] if hidden else nbytes
        #: The wrappers made for it, by what they were made from.
        self.wrappers: dict[object, Wrapper] = {}

    def pack(self, parameters: list[bytes]) -> bytes:
        packed = bytearray(self.nbytes)
        for offset, data in zip(self.offsets, parameters, strict=True):
            packed[offset : offset + len(data)] = data
        return bytes(packed)

    def prepare(self, setup: Setup, waits: bool) -> Start:
        """Check a setup, and return what launches it. `waits` says that the caller will wait."""
        signature = self.signature
        shared = setup.shared_bytes + (signature.reserved_shared if signature else 0)
        cooperative = setup.cooperative or bool(signature and signature.cooperative)
        threads = math.prod(setup.block)
        self._check_threads(threads)
        self._check_shared(shared)
        start = self._entry.prepare(setup.block, shared, cooperative)
        if signature and (signature.sites or signature.cooperative):
            start = self._with_hidden_parameters(start, signature, waits)
        if cooperative:
            start = self._if_resident(start, threads, shared)
        return start

    def direct(self, setup: Setup) -> Direct | None:
        """Return the parts of a prepared launch, if nothing stands between it and the backend."""
        signature = self.signature
        if signature is None or signature.sites or signature.cooperative or setup.cooperative:
            return None
        return self._entry.direct(setup.block, setup.shared_bytes + signature.reserved_shared)

    def _check_threads(self, threads: int) -> None:
        most = self._entry.max_threads
        if self._max_block and threads > math.prod(self._max_block):
            reason, most = f"declares .maxntid {self._max_block}", math.prod(self._max_block)
        elif threads > most:
            reason = f"uses {self._entry.registers} registers per thread"
        else:
            return
        raise InvalidConfigError(
            f"{self.name} {reason}, so a block can have at most {most} threads, not {threads}"
        )

    def _check_shared(self, dynamic: int) -> None:
        total, info = self._entry.static_shared + dynamic, self._backend.info
        if total > info.max_shared:
            raise InvalidConfigError(
                f"{self.name} needs {total} bytes of shared memory per block "
                f"({self._entry.static_shared} static and {dynamic} dynamic), "
                f"and {info.target} allows {info.max_shared}"
            )

    def _if_resident(self, start: Start, threads: int, shared: int) -> Start:
        most = self._entry.resident_blocks(threads, shared)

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
        backend, sites = self._backend, signature.sites
        prints = _log.prints(sites)
        waits = bool(sites) and (waits or prints or self._checked or backend.synchronous)
        standing_log = _address(_log.mapped_log(backend, sites)) if sites and not waits else b""

        def start_with_hidden(grid: Dim3, stream: int, params: bytes) -> None:
            word = _address(_barrier_word(backend, stream)) if signature.cooperative else b""
            try:
                if not waits:
                    start(grid, stream, params + standing_log + word)
                elif not backend.is_capturing(stream):
                    _log.run_and_report(backend, sites, start, grid, stream, (params, word))
                else:
                    if prints:
                        warnings.warn(f"{self.name} can't print from a CUDA graph", stacklevel=2)
                    start(grid, stream, params + _address(_log.mapped_log(backend, sites)) + word)
            except KernelError:
                _barrier_words.pop((backend, stream), None)  # it may have stopped mid-barrier
                raise

        return start_with_hidden


def _address(address: int) -> bytes:
    return address.to_bytes(8, "little")


def _barrier_word(backend: Backend, stream: int) -> int:
    """Return the grid barrier's word. Launches on one stream never overlap, so they share it."""
    if backend.is_capturing(stream):
        # A graph may be replayed on any stream and at any time, so it gets a word for good.
        address = backend.allocate(4)
        backend.zero(address, 4, stream)
        return address
    word = _barrier_words.get((backend, stream))
    if word is None:
        word = Allocation(backend, 4)
        backend.zero(word.address, 4, stream)
        word = _barrier_words.setdefault((backend, stream), word)
    return word.address
