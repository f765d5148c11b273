"""The public names. Type checkers read this file, and so does `__init__.py`, to load them."""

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
from kaio._jit._kernel import Kernel as Kernel
from kaio._jit._kernel import Specialization as Specialization
from kaio._jit._kernel import kernel
from kaio._operators._checking import check_gradient as check_gradient
from kaio._tuning._autotune import autotune
from kaio._tuning._autotune._results import Trial as Trial
from kaio._tuning._autotune._results import Tuning as Tuning
from kaio._tuning._autotune._tuned import TunedKernel as TunedKernel
from kaio._tuning._autotune._tuned import TunedLauncher as TunedLauncher
from kaio._tuning._benchmark import benchmark
from kaio._tuning._timing import Timing
from kaio._tuning._timing import Timings as Timings
from kaio._types._hints import Array, Array2D, Array3D, Array4D, Const
from kaio.dsl._compound._packed import bf16x2, f16x2
from kaio.dsl._flow._ranges import range as range
from kaio.dsl._flow._ranges import unroll
from kaio.dsl._fragments._fragment import Fragment as Fragment
from kaio.dsl._fragments._fragment import dot as dot
from kaio.dsl._gradients._functions import derivative as derivative
from kaio.dsl._gradients._functions import grad as grad
from kaio.dsl._gradients._functions import stop_gradient as stop_gradient
from kaio.dsl._gradients._functions import vjp as vjp
from kaio.dsl._intrinsics._asm import asm
from kaio.dsl._intrinsics._numbers import bitcast, cdiv, is_checked
from kaio.dsl._intrinsics._ordering import fence
from kaio.dsl._intrinsics._threads import (
    barrier,
    block_dim,
    block_idx,
    global_dim,
    global_idx,
    grid_dim,
    thread_idx,
)
from kaio.dsl._memory._allocate import dynamic_shared, local, shared
from kaio.dsl._tensor_cores._mbarrier import MBarrier as MBarrier
from kaio.dsl._tensor_cores._mbarrier import mbarrier
from kaio.dsl._tensor_cores._pipeline import Pipeline as Pipeline
from kaio.dsl._tensor_cores._pipeline import pipeline
from kaio.dsl._tensor_cores._tile import Tile as Tile
from kaio.dsl._tensor_cores._tile import tile
from kaio.ops._elementwise import Elementwise as Elementwise
from kaio.ops._elementwise import elementwise
from kaio.runtime import Buffer, Device
from kaio.runtime import DeviceInfo as DeviceInfo
from kaio.runtime import Event as Event
from kaio.runtime import Launcher as Launcher
from kaio.runtime import MemoryInfo as MemoryInfo
from kaio.runtime import Stream as Stream
from kaio.runtime._function import Function as Function
from kaio.runtime._function import Occupancy as Occupancy
from kaio.runtime._graph import Graph as Graph
from kaio.runtime._module import Module as Module
from kaio.tools._counts import Counts
from kaio.tools._profile import Profile, profile
from kaio.tools._report import Report, report
from kaio.tools._stats import Stats, stats

# To a checker the scalar types are Python's own, so that literals and operators just work.
boolean = bool
"""True or false, stored in one byte."""
i8 = int
"""A signed integer of 8 bits."""
i16 = int
"""A signed integer of 16 bits."""
i32 = int
"""A signed integer of 32 bits."""
i64 = int
"""A signed integer of 64 bits."""
u8 = int
"""An unsigned integer of 8 bits."""
u16 = int
"""An unsigned integer of 16 bits."""
u32 = int
"""An unsigned integer of 32 bits."""
u64 = int
"""An unsigned integer of 64 bits."""
f16 = float
"""IEEE half precision: 11 significant bits, and a largest value of 65504."""
bf16 = float
"""bfloat16: 8 significant bits, and the exponent range of `f32`."""
f32 = float
"""IEEE single precision: 24 significant bits."""
f64 = float
"""IEEE double precision: 53 significant bits."""
f8e4m3 = float
"""An 8-bit float for storage: 4 significant bits, a largest value of 448, and no infinity."""
f8e5m2 = float
"""An 8-bit float for storage: 3 significant bits, and a largest value of 57344."""

__version__: str

# `from kaio import *` leaves out names that would hide a user's own, such as `range` and `Module`.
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
    "is_checked",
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
