"""PTX's fundamental types, and which registers may stand for which."""

import enum
from typing import Literal

TypeKind = Literal["pred", "bits", "unsigned", "signed", "float", "packed"]


class Type(enum.StrEnum):
    """A PTX type, named as in PTX without the dot.

    Each member is also a string, so `Type.f32 == "f32"`, and `Type("f32")` looks one up.

    Attributes:
        bits: Its width in bits, which is 1 for `pred`.
        kind: "pred", "bits", "unsigned", "signed", "float", or "packed" for formats such as `bf16`
            and `s16x2`, which only instructions name. Registers and variables hold those as plain
            bits.
    """

    pred = "pred"
    b8 = "b8"
    b16 = "b16"
    b32 = "b32"
    b64 = "b64"
    b128 = "b128"
    u8 = "u8"
    u16 = "u16"
    u32 = "u32"
    u64 = "u64"
    s8 = "s8"
    s16 = "s16"
    s32 = "s32"
    s64 = "s64"
    f16 = "f16"
    f32 = "f32"
    f64 = "f64"
    f16x2 = "f16x2"
    # Instructions name these formats, but registers and variables hold them as plain bits.
    bf16 = "bf16"
    bf16x2 = "bf16x2"
    tf32 = "tf32"
    e4m3x2 = "e4m3x2"
    e5m2x2 = "e5m2x2"
    e4m3x4 = "e4m3x4"
    e5m2x4 = "e5m2x4"
    u16x2 = "u16x2"
    s16x2 = "s16x2"

    bits: int
    kind: TypeKind

    def __init__(self, name: str) -> None:
        packed = {"bf16": 16, "bf16x2": 32, "tf32": 32, "e4m3x2": 16, "e5m2x2": 16}
        packed |= {"e4m3x4": 32, "e5m2x4": 32, "u16x2": 32, "s16x2": 32}
        kinds: dict[str, TypeKind] = {"b": "bits", "u": "unsigned", "s": "signed", "f": "float"}
        if name == "pred":
            self.bits, self.kind = 1, "pred"
        elif name in packed:
            self.bits, self.kind = packed[name], "packed"
        else:
            self.bits, self.kind = 32 if name == "f16x2" else int(name[1:]), kinds[name[0]]

    @property
    def is_integer(self) -> bool:
        """Whether it is one of the `b`, `u` and `s` types, and not packed."""
        return self.kind in ("bits", "unsigned", "signed")

    def accepts(self, register: "Type", *, wider: bool = False) -> bool:
        """Say whether a register can be an operand of this type.

        Args:
            register: The register's type.
            wider: Whether to apply the relaxed rule of `ld`, `st` and `cvt`, whose registers may be
                wider than the instruction's type.

        Returns:
            True if PTX allows it.
        """
        if register is self:
            return True
        if "pred" in (self.kind, register.kind):
            return False
        wider = wider and self.kind != "packed" and register.bits <= 64
        if register.bits != self.bits and not (wider and register.bits > self.bits):
            return False
        return "bits" in (self.kind, register.kind) or (self.is_integer and register.is_integer)
