"""CUDA graphs: work that is captured once, and replayed with one call to the driver."""

import functools
from collections.abc import Callable
from typing import NoReturn, Self

import kaio
from kaio._errors import ArgumentError, InvalidConfigError, KaioError
from kaio.runtime._arrays._adapters import _torch, describe_array
from kaio.runtime._queue._dispatch import Foreign, Recording
from kaio.runtime._queue._libraries import is_tensor
from kaio.runtime._queue._log import run_and_report
from kaio.runtime._queue._streams import CudaStream, Stream, handle_on
from kaio.runtime._queue._untraced import untraced_methods


@untraced_methods
class Graph:
    """The launches and copies that a `with device.capture() as graph:` block recorded.

    The graph keeps their arrays and code alive, and their scalars are fixed. Nothing in the block
    may wait for the device, so launches in it can't take host arrays. Entering the block raises
    `InvalidConfigError` if the graph was captured before, or another capture is in progress.

    Attributes:
        device: The device that it runs on.
    """

    def __init__(self, device: "kaio.Device") -> None:
        self.device = device
        self._recording = Recording()
        self._replay: Callable[[int], None] | None = None
        self._state = "new"

    def __repr__(self) -> str:
        return f"<{self._state} Graph of {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Graph belongs to its process, and can't be pickled or copied")

    def __enter__(self) -> Self:
        if self._state != "new":
            raise InvalidConfigError("a graph is captured once: call device.capture() again")
        self.device._dispatcher.refuse_in_capture("capture another")
        self._stream = self.device.create_stream()
        self.device._backend.begin_capture(self._stream._handle)
        self.device._dispatcher.enter(self._stream._handle, self._recording)
        self._state = "unfinished"
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.device._dispatcher.leave()
        self._state = "failed"
        try:
            replay = self.device._backend.end_capture(self._stream._handle)
        except KaioError:
            if failure is None:  # otherwise the block's own exception is the more useful one
                raise
        else:
            if failure is None:
                self._replay, self._state = replay, "captured"
        del self._stream
        written = {id(item.value): item.value for item in self._recording.foreign if item.written}
        self._tensors = [*filter(is_tensor, written.values())]
        # A tensor that requires a gradient now was written under no_grad, and the replays count as
        # being under no_grad too. So only the other tensors are checked at a replay.
        self._untracked = [tensor for tensor in self._tensors if not tensor.requires_grad]

    def replay(self, stream: Stream | CudaStream | None = None) -> None:
        """Queue the captured work. The call waits only if a kernel in it prints or is checked.

        Args:
            stream: The stream to run on. By default the current one.

        Raises:
            InvalidConfigError: The capture did not finish, another capture is in progress, or the
                stream is not one of this device.
            ArgumentError: The graph writes a tensor that has come to require a gradient.
            KernelError: A checked kernel failed.
        """
        dispatcher, recording, replay = self.device._dispatcher, self._recording, self._replay
        if replay is None:
            raise InvalidConfigError(
                f"this graph is {self._state}: replay one whose with block has run to its end"
            )
        dispatcher.refuse_in_capture("replay another")
        asked = None if stream is None else handle_on(self.device, stream)
        if self._tensors:
            _torch.refuse_tracked(self._untracked, "a tensor that this graph writes")
            _torch.bump_versions(self._tensors)

        def work(stream: int) -> None:
            run = functools.partial(replay, stream)
            run_and_report(dispatcher.backend, run, recording.logs, stream, reuse=True)

        dispatcher.submit(work, asked, [*recording.accesses], self._foreign())

    def _foreign(self) -> list[Foreign]:
        """Return what a replay depends on besides Buffers.

        That is the current stream of each library whose arrays it uses, and the graph itself, which
        must stay alive until the replay has finished.
        """
        captured = [item for item in self._recording.foreign if item.stream is not None]
        samples = {(type(item.value), item.stream): item.value for item in captured}
        arrays = [describe_array("graph", value) for value in samples.values()]
        return [Foreign(self, None, self), *(Foreign(a.value, a.stream) for a in arrays if a)]
