"""What a tuning found."""

from typing import Any

from attrs import frozen

from kaio._tuning._autotune._variants import label
from kaio._tuning._timing import Timing, duration


def for_key(key: dict[str, Any]) -> str:
    return f"for {', '.join(f'{name}={value!r}' for name, value in key.items())} " * bool(key)


@frozen(kw_only=True)
class Trial:
    """One configuration, with its timing or the reason that it was skipped."""

    config: dict[str, Any]
    timing: Timing | None = None
    skipped: str | None = None


#: Trials from the best to the worst, each with its configuration's place in the user's list.
Ranking = list[tuple[int, Trial]]


@frozen(repr=False, kw_only=True)
class Tuning:
    """The result for one kind of call."""

    #: The dtype and layout of each argument, and the values of constants.
    arguments: dict[str, str]
    #: The shapes and scalars that it is for by their names, or the key function's value as "key".
    key: dict[str, Any]
    #: The device's name.
    device: str
    #: The winner first, and those that were skipped last.
    trials: tuple[Trial, ...]
    #: It was read from the cache's folder, and not measured by this process.
    cached: bool

    @property
    def config(self) -> dict[str, Any]:
        """The winner."""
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
