"""Parses PTX text into the IR."""

from kaio.parse._module import parse_ptx

__all__ = ["parse_ptx"]
