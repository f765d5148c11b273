"""Chooses how to multiply by packed weights, from times that were measured on an H200."""

from typing import Any, NamedTuple

from kaio import cdiv
from kaio.ops._axes import power_of_two
from kaio.ops._quantized import _hopper, _streaming
from kaio.ops._quantized._weight import GROUP

#: The fused kernels index in 32 bits.
_MAX_SIZE = 2**31 - 2**16
_MAX_TILES = 8

#: Nanoseconds to start and end a block, and between two consecutive launches.
_BLOCK_TIME, _LAUNCH_TIME = 2500, 3500
#: Nanoseconds per group of 128 rows, by a block's tokens: for one tile of the streaming kernel, and
#: for a whole block of the `wgmma` kernel.
_TILE_TIMES, _WGMMA_TIMES = {8: 37, 16: 55}, {16: 300, 32: 370, 64: 495, 128: 820}
#: What one multiprocessor does in a nanosecond: bytes of memory traffic, and 16-bit multiply-adds.
_MEMORY_RATE, _PRODUCT_RATE = 29, 2750


class Sizes(NamedTuple):
    tokens: int
    depth: int
    widths: tuple[int, ...]

    def blocks(self, config: Any) -> int:
        across = sum(cdiv(width, config.columns) for width in self.widths)
        return int(across * cdiv(self.tokens, config.tokens))


def choose(info: Any, bits: int, sizes: Sizes) -> Any:
    """Return a kernel's configuration, or None if it is best to unpack the weights first."""
    if info.target.sm < 80 or not sizes.depth or max(*sizes[:2], *sizes.widths) >= _MAX_SIZE:
        return None
    options = [(_unpacking_time(info, bits, sizes), None), *_streaming_options(info, bits, sizes)]
    if info.target == "sm_90a" and sizes.tokens > _streaming.RUN:
        options += _wgmma_options(info, bits, sizes)
    return min(options, key=lambda option: option[0])[1]


def _unpacking_time(info: Any, bits: int, sizes: Sizes) -> float:
    each = sizes.depth * sum(sizes.widths) / info.multiprocessors
    rate = _PRODUCT_RATE / (1 if info.target == "sm_90a" else 2)
    work = (2 + bits / 8) / _MEMORY_RATE + max(2 / _MEMORY_RATE, sizes.tokens / rate)
    return float(each * work + (2 * len(sizes.widths) - 1) * _LAUNCH_TIME + _BLOCK_TIME)


def _time(info: Any, sizes: Sizes, config: Any, group_time: float) -> float:
    waves = cdiv(sizes.blocks(config), info.multiprocessors)
    return float(waves * (cdiv(sizes.depth, GROUP) * group_time + _BLOCK_TIME))


def _streaming_options(info: Any, bits: int, sizes: Sizes) -> list[tuple[float, Any]]:
    tokens = min(power_of_two(sizes.tokens), 2 * _streaming.RUN)
    config = _streaming.Config(bits, tokens, _MAX_TILES - 1, 16, 2, info.target.sm >= 90)
    # With fewer warps, each needs more stages to keep as many bytes in flight.
    if config.shared_bytes > info.max_shared or not config.uses_tma:
        config = config._replace(warps=8, stages=4)
    while config._replace(tiles=_MAX_TILES // 2).shared_bytes > info.max_shared:
        config = config._replace(warps=config.warps // 2)
    config = config._replace(warps=min(config.warps, cdiv(sizes.depth, config.depth)))
    options = [config._replace(tiles=tiles) for tiles in range(1, _MAX_TILES + 1)]
    # Two smaller blocks share a multiprocessor, so that one streams while the other starts or ends.
    if sizes.blocks(options[-1]) > info.multiprocessors:
        options = [each._replace(warps=min(each.warps, 8)) for each in options]
    each = _TILE_TIMES[max(tokens, _streaming.RUN)]
    # Fetching the activations takes about as long as one more tile.
    return [
        (_time(info, sizes, option, (option.tiles + 1) * each), option)
        for option in options
        if option.shared_bytes <= info.max_shared
    ]


def _wgmma_options(info: Any, bits: int, sizes: Sizes) -> list[tuple[float, Any]]:
    options = []
    for tokens, group_time in _WGMMA_TIMES.items():
        groups = 2 if tokens <= 32 else 1
        config = _hopper.Config(bits, tokens, groups, streams=sizes.tokens <= tokens)
        options.append((_time(info, sizes, config, group_time), config.fitted(info.max_shared)))
    return options
