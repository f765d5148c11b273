"""The results of tuning."""

from typing import Any

from attrs import frozen

from kaio._tuning._autotune._variants import label
from kaio._tuning._timing import Timing, duration


def for_key(key: dict[str, Any]) -> str:
    return f"for {', '.join(f'{name}={value!r}' for name, value in key.items())} " * bool(key)


@frozen(kw_only=True)
class Trial:
    """How one configuration did in a tuning.

    Attributes:
        config: The configuration.
        timing: Its times, or None if it was skipped.
        skipped: Why it was skipped, or None if it ran.
    """

    config: dict[str, Any]
    timing: Timing | None = None
    skipped: str | None = None


#: Trials from the best to the worst, each with its configuration's index in the user's list.
Ranking = list[tuple[int, Trial]]


@frozen(repr=False, kw_only=True)
class Tuning:
    """The result of tuning for one kind of call. It prints as a table.

    Attributes:
        arguments: By name, the dtype and layout of each argument, or the value of a constant.
        key: The shapes and scalars that it was tuned for, by name. A key function's result has the
            name "key".
        device: The device's name.
        trials: One for each configuration, with the fastest first and the skipped ones last.
        cached: Whether it was read from the cache on disk, and not measured by this process.
    """

    arguments: dict[str, str]
    key: dict[str, Any]
    device: str
    trials: tuple[Trial, ...]
    cached: bool

    @property
    def config(self) -> dict[str, Any]:
        """The configuration that won."""
        return self.trials[0].config

    def __repr__(self) -> str:
        lines = [f"tuned {for_key(self.key)}on {self.device}{', from the cache' * self.cached}"]
        width = max(len(label(trial.config)) for trial in self.trials)
        for trial in self.trials:
            result = f"skipped: {trial.skipped}"
            if trial.timing is not None:
                result = "ran" if trial.timing.simulated else duration(trial.timing.median)
            lines.append(f"{' *'[trial is self.trials[0]]} {label(trial.config):{width}}  {result}")
        return "\n".join(lines)
