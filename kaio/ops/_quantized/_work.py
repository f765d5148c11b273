"""What both fused quantized kernels share: a block's part of the work, and unpacking words."""

from collections.abc import Callable
from typing import Any

import kaio
from kaio import bf16, f16, f32, i32, u32


class Share:
    """Which weight a block works on, and its first token and column.

    Blocks that read the same columns have consecutive indices, so that they find them in L2.
    """

    def __init__(self, x: Any, weights: Any, tokens: int, columns: int) -> None:
        number, run = divmod(kaio.block_idx.x, i32(kaio.cdiv(len(x), tokens)))
        self.token, self.weight = run * tokens, 0
        for n, (values, *_) in enumerate(weights[:-1]):
            blocks = i32(kaio.cdiv(len(values), columns))
            if self.weight == n and number >= blocks:
                self.weight, number = n + 1, number - blocks
        self.column = number * columns

    def with_own(self, choices: Any, action: Callable[[Any], None]) -> None:
        """Call `action` on the item of `choices` that belongs to this block's weight."""
        for n, each in enumerate(choices):
            if self.weight == n:
                action(each)


def pair_type(dtype: Any) -> Any:
    return kaio.f16x2 if dtype is f16 else kaio.bf16x2


def integers_in(word: Any, bits: int, zero: Any, dtype: Any) -> list[Any]:
    """Return a word's fields minus `zero`, exactly, as pairs of 16-bit floats.

    Pair n has field n of each half of the word. No conversion instruction is needed: a field that
    is put in the low bits of the float 1024 (128 in bf16) is thereby added to it.
    """
    pair = pair_type(dtype).from_bits
    base = 0x64006400 if dtype is f16 else 0x43004300

    def placed(source: Any, mask: int) -> Any:
        # This is `source & mask | base`, for which ptxas would take two instructions.
        return pair(kaio.asm("lop3.b32", source, u32(mask * 0x10001), u32(base), 0xEA))

    words = [u32(word) >> shift for shift in range(0, 16, bits)]
    if dtype is bf16 and bits == 8:
        # bf16 has only 7 fraction bits. The field's eighth bit lands in the exponent, where it
        # turns 128 into 256, so it is placed separately and subtracted.
        signed = [placed(each, 0x7F) - placed(~each, 0x80) for each in words]
        if zero is None:
            return signed
        shift = kaio.bf16x2(f32(zero) - 128, f32(zero) - 128)
        return [each - shift for each in signed]
    offset = pair(base | u32(2 ** (bits - 1) if zero is None else zero) * 0x10001)
    return [placed(each, 2**bits - 1) - offset for each in words]
