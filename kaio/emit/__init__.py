"""Prints the IR as PTX text."""

from kaio.emit._printer import emit_ptx

__all__ = ["emit_ptx"]
