"""Taints: which bits of each lane's value are undefined, and which read they came from."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from kaio.ir import Instr, Reg, Type, Vec
from kaio.sim._memory import WIDEST_ACCESS
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._values import UNSIGNED, Array, Value, bits_of, spread

#: `low` and `high` mask the undefined bits, and only values of 128 bits use `high`. `read` is the
#: number of the read, and is 0 exactly if the mask is.
TAINT = np.dtype([("read", "i8"), ("low", "u8"), ("high", "u8")])
_FIRST_MASK_BYTE = 8
#: This bit of a read's number says that the value may be a struct's padding, and has only been
#: copied since. Storing such a value is no mistake.
PADDING = 1
#: These only move and mask bits, so a result's defined bits can be told from its undefined ones.
_BITWISE = {"mov", "selp", "slct", "and", "or", "xor", "not", "lop3"}
_BITWISE |= {"shl", "shr", "shf", "bfe", "bfi", "prmt", "brev"}
_INTEGER_PRODUCTS = tuple(
    f"{op}.{part}" for op in ("mul", "mad") for part in ("lo.s", "lo.u", "wide")
)
_ZEROS_AND_ONES = 0, (1 << 64) - 1
#: Values to try in the undefined halves of packed operands. Saturation, `min` and `max` can give
#: the same result for 0 and NaN, but not also for these two large numbers.
_PACKED_EXTREMES = (*_ZEROS_AND_ONES, 0x7B7B7B7B7B7B7B7B, 0xFBFBFBFBFBFBFBFB)


def clean(size: int) -> Array:
    return np.zeros(size, TAINT)


def is_tainted(taints: Array) -> bool:
    return bool(taints["read"].any())


def from_bytes(reads: Array, masks: Array) -> Array:
    """Return taints, given for each lane a row of read numbers and one of masks, byte by byte."""
    taints = clean(len(masks))
    taints["read"] = (reads * (masks != 0)).max(axis=1)
    masks_of(taints, masks.shape[1])[:] = masks
    return taints


def masks_of(taints: Array, nbytes: int) -> Array:
    """Return a row for each lane, with the undefined bits of each byte."""
    rows = np.ascontiguousarray(taints).view(np.uint8).reshape(len(taints), TAINT.itemsize)
    return rows[:, _FIRST_MASK_BYTE : _FIRST_MASK_BYTE + nbytes]


def with_bits(reads: Value, bits: Array) -> Array:
    taints = clean(len(bits))
    taints["read"], taints["low"] = reads * (bits != 0), bits
    return taints


def without_padding(taints: Array) -> Array:
    return np.where(taints["read"] & PADDING, clean(1), taints)


def only_whole(taints: Array, nbytes: int) -> Array:
    """Return the taints of the lanes in which not one bit is defined."""
    return np.where((masks_of(taints, nbytes) == 0xFF).all(axis=1), taints, clean(1))


def of_results(instr: Instr, step: Step, group: Group, sources: dict[Reg, Array]) -> list[Array]:
    """Return the taints of the registers that a computing instruction is about to write."""
    reads = np.max([taints["read"] for taints in sources.values()], axis=0)
    results, form = instr.registers()[1], instr.form
    if form.mnemonic == "mov.b128":
        parts, places = (
            each.items if type(each) is Vec else (each,) for each in instr.operands[::-1]
        )
        taints = [sources[part] if type(part) is Reg else clean(group.size) for part in parts]
        masks = np.hstack([masks_of(each, WIDEST_ACCESS // len(parts)) for each in taints])
        split = zip(places, np.hsplit(masks, len(places)), strict=True)
        return [from_bytes(reads[:, None], part) for place, part in split if type(place) is Reg]
    if _is_bitwise(instr):
        changing = _changing(step, group, sources, results, _ZEROS_AND_ONES)
        return [with_bits(reads, bits) for bits in changing]
    if "x2" in form.mnemonic and form.opcode != "setp":
        changing = _changing(step, group, sources, results, _PACKED_EXTREMES)
    elif form.mnemonic.startswith(_INTEGER_PRODUCTS):  # a product with 0 is defined
        (bits,) = _changing(step, group, sources, results, _ZEROS_AND_ONES)
        changing = [(bits != 0) * _all_bits(results[0])]
    else:
        changing = [(reads != 0) * _all_bits(reg) for reg in results]
    return [with_bits(reads & ~PADDING, bits) for bits in changing]


def _is_bitwise(instr: Instr) -> bool:
    if instr.form.opcode == "cvt":
        return re.fullmatch(r"cvt(\.[us]\d+){2}", instr.form.mnemonic) is not None
    return instr.form.opcode in _BITWISE


def _all_bits(reg: Reg) -> Value:
    return np.uint64((1 << min(reg.type.bits, 64)) - 1)


def _changing(
    step: Step,
    group: Group,
    sources: dict[Reg, Array],
    results: Sequence[Reg],
    fillings: Sequence[int],
) -> list[Array]:
    """Run a step with each source's undefined bits filled in each way, to see what changes."""
    choices = []
    for reg, taints in sources.items():
        if is_tainted(taints):
            value = spread(group[reg.name], group.size)
            if reg.type is not Type.pred:
                value = bits_of(value)
            known = value & ~taints["low"].astype(value.dtype)
            guesses = ((taints["low"] & np.uint64(bits)).astype(value.dtype) for bits in fillings)
            choices.append([(reg.name, known | guess) for guess in guesses])
    outcomes = []
    for values in itertools.product(*choices):
        trial = Subgroup(group, np.arange(group.size))
        trial.update(values)
        step(trial)
        outcomes.append(
            [bits_of(spread(trial[r.name], group.size)).astype(UNSIGNED[64]) for r in results]
        )
    found = np.array(outcomes)
    return list(np.bitwise_or.reduce(found ^ found[0]))
