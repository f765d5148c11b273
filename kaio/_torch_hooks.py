"""Every private part of torch that kaio uses. Nothing here imports torch before the user has."""

from typing import Any


def version_of(tensor: Any) -> int:
    """Return the counter that torch raises at each in-place write. Inference tensors have none."""
    return tensor._version  # type: ignore[no-any-return]
