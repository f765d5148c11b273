"""Rows with a modifier that ptxas reads as part of the opcode, such as that of `mul.hi`."""

from typing import Any

from kaio.ir.isa._table import Modifiers, Row


def led_row(pattern: str, *arguments: Any, **options: Any) -> Row:
    """Return a row whose first modifier may come nowhere else."""
    leader = pattern.replace("{", ".").split(".")[1].removeprefix("$")

    def reject(modifiers: Modifiers) -> str | None:
        return None if next(iter(modifiers)) == leader else f".{modifiers[leader]} must come first"

    return Row(pattern, *arguments, reject=reject, **options)
