"""The results of `kaio.benchmark`."""

import statistics

from attrs import frozen


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:#.4g} {unit}"


@frozen(repr=False, kw_only=True)
class Timing:
    """How long a call took, as `kaio.benchmark` returns it. All times are in seconds.

    Attributes:
        samples: The time of each call, in the order in which they were taken.
        device: The device's name.
        cold: Whether the L2 cache was flushed before each sample.
        simulated: Whether the samples are the simulator's, which say nothing about a GPU.
        includes_host: Whether the samples include time on the host. They do if the call waits for
            the GPU, or is too slow to be queued ahead of it.
    """

    samples: tuple[float, ...]
    device: str
    cold: bool
    simulated: bool
    includes_host: bool

    @property
    def median(self) -> float:
        """The median of the samples."""
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        """The lower and the upper quartile of the samples."""
        if len(self.samples) == 1:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return low, high

    @property
    def minimum(self) -> float:
        """The shortest sample."""
        return min(self.samples)

    def __repr__(self) -> str:
        low, high = map(duration, self.quartiles)
        count = len(self.samples)
        text = (
            f"{duration(self.median)} (quartiles {low} to {high}, "
            f"minimum {duration(self.minimum)}, {count} sample{'s' * (count != 1)})"
        )
        if self.simulated:
            return f"{text} on the simulator: not a GPU's time"
        host = ", host time included" * self.includes_host
        return f"{text} on {self.device}, {'cold' if self.cold else 'warm'} L2{host}"


class Timings(dict[str, Timing]):
    """A `Timing` for each function, by name. It prints each median as a ratio to the lowest."""

    def __repr__(self) -> str:
        best = min((timing.median for timing in self.values()), default=0)
        width = max((len(str(name)) for name in self), default=0)
        return "\n".join(
            f"{name!s:{width}} {timing.median / best if best else 1:6.2f}x  {timing}"
            for name, timing in self.items()
        )
