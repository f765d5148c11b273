"""GPU kernels in plain Python.

PYTEST_DONT_REWRITE: pytest would warn whenever a package with a plugin was imported before it.
"""

import importlib
from typing import TYPE_CHECKING

from kaio._errors import (
    ArgumentError,
    BarrierError,
    CompileError,
    CudaError,
    DeviceNotFoundError,
    InvalidConfigError,
    KaioError,
    KernelError,
    OutOfBoundsError,
    OutOfMemoryError,
    PtxLoadError,
    RaceError,
    UninitializedReadError,
    ValidationError,
)
from kaio._types._hints import Array, Array2D, Array3D, Array4D, Const

if TYPE_CHECKING:
    from kaio import atomic as atomic
    from kaio import bits as bits
    from kaio import block as block
    from kaio import cluster as cluster
    from kaio import cp_async as cp_async
    from kaio import emit as emit
    from kaio import fast as fast
    from kaio import grid as grid
    from kaio import ir as ir
    from kaio import jax as jax
    from kaio import math as math
    from kaio import mma as mma
    from kaio import ops as ops
    from kaio import parse as parse
    from kaio import random as random
    from kaio import tma as tma
    from kaio import torch as torch
    from kaio import warp as warp
    from kaio import warpgroup as warpgroup
    from kaio import wgmma as wgmma
    from kaio._jit._kernel import kernel
    from kaio.dsl import (
        asm,
        barrier,
        bf16x2,
        bitcast,
        block_dim,
        block_idx,
        cdiv,
        dynamic_shared,
        f16x2,
        fence,
        global_dim,
        global_idx,
        grid_dim,
        local,
        shared,
        thread_idx,
        unroll,
    )
    from kaio.dsl import range as range  # not in __all__, where it would hide the builtin
    from kaio.dsl._tensor_cores._mbarrier import mbarrier
    from kaio.dsl._tensor_cores._pipeline import pipeline
    from kaio.dsl._tensor_cores._tile import tile
    from kaio.ops._elementwise import elementwise
    from kaio.runtime import Buffer, Device
    from kaio.tools import (
        Counts,
        Profile,
        Report,
        Stats,
        Timing,
        autotune,
        benchmark,
        profile,
        report,
        stats,
    )

    # To a checker the scalar types are Python's own, so that literals and operators just work.
    boolean = bool
    i8 = int
    i16 = int
    i32 = int
    i64 = int
    u8 = int
    u16 = int
    u32 = int
    u64 = int
    f16 = float
    bf16 = float
    f32 = float
    f64 = float
    f8e4m3 = float
    f8e5m2 = float
else:
    # Even NumPy waits for first use, since pytest imports this package for its plugin.
    # Any other public name is the DSL's.
    _HOMES = {
        name: home
        for home, names in {
            "kaio._types._dtypes": (
                "boolean i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 f8e4m3 f8e5m2"
            ),
            "kaio._jit._kernel": "kernel",
            "kaio.dsl._tensor_cores._mbarrier": "mbarrier",
            "kaio.dsl._tensor_cores._pipeline": "pipeline",
            "kaio.dsl._tensor_cores._tile": "tile",
            "kaio.ops._elementwise": "elementwise",
            "kaio.runtime": "Buffer Device",
            "kaio.tools": "Counts Profile Report profile report Stats Timing benchmark stats",
            "kaio._tuning._autotune": "autotune",
        }.items()
        for name in names.split()
    }
    _SUBPACKAGES = (
        *("atomic", "bits", "block", "cluster", "cp_async", "emit", "fast", "grid", "ir", "math"),
        *("mma", "ops", "parse", "random", "tma", "warp", "warpgroup", "wgmma"),
    )
    # Left out of dir(), since tools that fetch all it lists would import these libraries.
    _EXTRAS = "jax", "torch"
    _SHADOWING = ("range",)

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES or name in _EXTRAS:
            return importlib.import_module(f"kaio.{name}")
        if name not in __all__ and name not in _SHADOWING:
            raise AttributeError(f"module 'kaio' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_HOMES.get(name, "kaio.dsl")), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_SUBPACKAGES, *_SHADOWING})


__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Array",
    "Array2D",
    "Array3D",
    "Array4D",
    "BarrierError",
    "Buffer",
    "CompileError",
    "Const",
    "Counts",
    "CudaError",
    "Device",
    "DeviceNotFoundError",
    "InvalidConfigError",
    "KaioError",
    "KernelError",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "Profile",
    "PtxLoadError",
    "RaceError",
    "Report",
    "Stats",
    "Timing",
    "UninitializedReadError",
    "ValidationError",
    "asm",
    "autotune",
    "barrier",
    "benchmark",
    "bf16",
    "bf16x2",
    "bitcast",
    "block_dim",
    "block_idx",
    "boolean",
    "cdiv",
    "dynamic_shared",
    "elementwise",
    "f8e4m3",
    "f8e5m2",
    "f16",
    "f16x2",
    "f32",
    "f64",
    "fence",
    "global_dim",
    "global_idx",
    "grid_dim",
    "i8",
    "i16",
    "i32",
    "i64",
    "kernel",
    "local",
    "mbarrier",
    "pipeline",
    "profile",
    "report",
    "shared",
    "stats",
    "thread_idx",
    "tile",
    "u8",
    "u16",
    "u32",
    "u64",
    "unroll",
]
