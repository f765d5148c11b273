"""The lines of a launch wrapper, and the globals that they refer to."""

from typing import Any


class Source:
    """Generated code. No text from users goes into it: values reach it as globals, by `refer`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.globals: dict[str, Any] = {}
        #: The types and specs among the globals. Two wrappers with equal lines can differ in these.
        self.identities: list[object] = []
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def refer(self, value: Any) -> str:
        name = self.name()
        self.globals[name] = value
        return name

    def let(self, expression: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        names = [self.name() for _ in range(count)]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): break")

    def require_type(self, name: str, value: object) -> None:
        self.identities.append(type(value))
        self.require(f"type({name}) is {self.refer(type(value))}")
