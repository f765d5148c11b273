"""Every error that kaio raises.

The constructors' extra arguments have defaults because unpickling passes only the message.
"""


class KaioError(Exception):
    """The base class of all kaio's errors."""


class CudaError(KaioError):
    """A call to the CUDA driver failed, for a reason that has no error class of its own.

    Args:
        message: The error's text.
        code: The driver's `CUresult`, kept as the attribute `code`.
    """

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class OutOfMemoryError(KaioError):
    """An allocation failed.

    Args:
        message: The error's text.
        requested: The size of the allocation in bytes, kept as the attribute `requested`.
    """

    def __init__(self, message: str, requested: int = 0) -> None:
        super().__init__(message)
        self.requested = requested


class InvalidConfigError(KaioError):
    """A launch can't run as it is configured.

    Its grid, block, cluster or shared memory is outside the target's limits, its cooperative grid
    can't all run at once, or it is work that a graph can't hold.
    """


class DeviceNotFoundError(KaioError):
    """The device doesn't exist, or there is no CUDA driver.

    Args:
        message: The error's text.
        ordinal: The number of the GPU that was asked for, or `None`, kept as the attribute
            `ordinal`.
    """

    def __init__(self, message: str, ordinal: int | None = None) -> None:
        super().__init__(message)
        self.ordinal = ordinal


class PtxLoadError(KaioError):
    """Code can't be parsed or loaded, lacks a function or variable, or is used after `close`.

    Args:
        message: The error's text.
        log: The output of the compiler or loader, kept as the attribute `log`. The default is the
            message.
    """

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log or message


class ValidationError(KaioError):
    """A PTX module is malformed, or uses something that its target doesn't have.

    Args:
        *problems: A description of each problem, kept as the tuple `problems`.
    """

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n".join((f"{len(self.problems)} problems:", *self.problems))


class CompileError(KaioError):
    """Source code can't be compiled to a kernel.

    For Python, the message shows the line and the calls that led there. NVRTC's errors for CUDA C++
    have this class too.
    """

    #: True if the cause is a limit of the target or a failed compile-time `assert`. Autotuning then
    #: skips the configuration, since one with other constants may compile.
    _does_not_fit = False


class ArgumentError(KaioError, TypeError):
    """A call has the wrong number of arguments, or one that it can't take.

    Typical causes are a wrong dtype, rank, shape or device, a read-only array that would be
    written, and a freed Buffer. It is also a `TypeError`.
    """


class KernelError(KaioError):
    """A kernel failed while it ran, as by a failed `assert` or an integer division by zero.

    The message gives the line, block and thread where they are known. Host arrays are not copied
    back.
    """


class OutOfBoundsError(KernelError):
    """A kernel accessed memory outside an array. The simulator and checked mode detect this."""


class RaceError(KernelError):
    """Two threads accessed one location without synchronising, and at least one of them wrote.

    Only the simulator detects this.
    """


class BarrierError(KernelError):
    """Threads disagree about a barrier, or are deadlocked. Only the simulator detects this."""


class UninitializedReadError(KernelError):
    """A kernel read memory that nothing had written. Only the simulator detects this."""


def type_name(value: object) -> str:
    kind = type(value)
    package = f"{kind.__module__}".partition(".")[0]  # the f-string lets torch.compile trace this
    return kind.__name__ if package in ("builtins", "__main__") else f"{package}.{kind.__name__}"
