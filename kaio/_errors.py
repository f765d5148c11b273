"""Every error that kaio raises. Attributes have defaults so that errors survive pickling."""


class KaioError(Exception):
    """The base of all kaio's errors."""


class CudaError(KaioError):
    """A driver call failed. `code` is the driver's CUresult."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class OutOfMemoryError(KaioError):
    """An allocation of `requested` bytes failed."""

    def __init__(self, message: str, requested: int = 0) -> None:
        super().__init__(message)
        self.requested = requested


class InvalidConfigError(KaioError):
    """A grid, block, cluster or shared-memory size is outside the target's limits."""


class DeviceNotFoundError(KaioError):
    """There is no such device. `ordinal` is the GPU that was asked for, if one was."""

    def __init__(self, message: str, ordinal: int | None = None) -> None:
        super().__init__(message)
        self.ordinal = ordinal


class PtxLoadError(KaioError):
    """An image can't be parsed or loaded, or lacks a name. `log` is the loader's own output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log or message


class ValidationError(KaioError):
    """A module is malformed, or its target can't run it. `problems` has one entry per fault."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n".join((f"{len(self.problems)} problems:", *self.problems))


class CompileError(KaioError):
    """Python that can't become a kernel."""

    #: Other constants might do: the cause is a limit of the target, or a failed `assert`.
    _does_not_fit = False


class ArgumentError(KaioError, TypeError):
    """An argument has the wrong count, dtype, rank, shape or device, or can't be written."""


class KernelError(KaioError):
    """A fault while a kernel ran."""


class OutOfBoundsError(KernelError):
    """A kernel accessed memory outside an array."""


class RaceError(KernelError):
    """Two threads accessed one location, one of them writing, with nothing ordering them."""


class BarrierError(KernelError):
    """Threads disagree about a barrier, or wait for each other for ever."""


class UninitializedReadError(KernelError):
    """A kernel read memory that nothing had written."""
