"""Makes a whole program, with its inputs, from a seed."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from tests.fuzz.drills import Drills
from tests.fuzz.oracle import converted
from tests.fuzz.sorts import (
    ARGUMENT,
    BOOL,
    DOUBTFUL,
    FLOAT_EDGES,
    FLOATS,
    INTEGERS,
    NUMPY,
    REALS,
    Group,
    Place,
    Stream,
    View,
    integer_of,
)
from tests.fuzz.spelling import for_kernel
from tests.fuzz.statements import SLOTS, indented

THREADS = 12
TARGETS = "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"
#: Each gives a matrix with the same elements.
LAYOUTS = {
    "contiguous": lambda data: data,
    "padded": lambda data: np.pad(data, ((0, 0), (1, 2)))[:, 1:-2],
    "transposed": lambda data: data.T.copy().T,
    "spaced": lambda data: data.repeat(3, axis=1)[:, ::3],
    "reversed": lambda data: data[::-1, ::-1].copy()[::-1, ::-1],
}
IMPORTS = """\
import math

import kaio
from kaio import Array2D, bf16, boolean, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from tests.fuzz.records import Box, Pair

"""


class Program(NamedTuple):
    seed: int
    wild: bool
    #: Defines `kernel`, as spelt for the oracle.
    source: str
    #: The kernel's first arguments. Each thread has a row of each to itself.
    arrays: tuple[np.ndarray, ...]
    #: Its last ones: a Python float and an np.float64.
    floats: tuple[float, np.float64]
    #: How `data` lies in memory, as a key of LAYOUTS.
    layout: str
    default_float: str
    fma: bool
    target: str

    def listing(self) -> str:
        settings = f"default_float={self.default_float}, fma={self.fma}, target={self.target}"
        settings += f", layout={self.layout}, floats={self.floats}"
        mode = "wild" if self.wild else "rules"
        heading = f"# --mode {mode} --seed {self.seed}: {settings}"
        return f"{heading}\n{IMPORTS}\n{for_kernel(self.source)}\n"

    def arguments(self, threads: list[int]) -> list[np.ndarray]:
        """Fresh arrays for these threads."""
        arrays = [array[threads] for array in self.arrays]
        arrays[0] = LAYOUTS[self.layout](arrays[0])
        return arrays


def _input(rng: Random, dtype: str) -> np.generic:
    if dtype == BOOL:
        number = rng.randrange(2)
    elif dtype not in FLOATS:
        number = integer_of(rng, rng.choice(INTEGERS))
    elif rng.random() < 0.25:
        number = rng.choice((*FLOAT_EDGES, math.nan, math.inf, -math.inf))
    else:
        number = rng.uniform(-9, 9)
    return converted(number, NUMPY[dtype])


def _inputs(rng: Random, dtype: str, width: int) -> np.ndarray:
    return np.array([[_input(rng, dtype) for _ in range(width)] for _ in range(THREADS)])


def _share(writer: Drills, body: list[str]) -> list[str]:
    """Give each thread a row or a column of shared memory. Return lines that read a neighbour's."""
    dtype, by_rows = writer.some_type(), writer.chance(0.5)
    shape = f"({THREADS}, 8))" if by_rows else f"(8, {THREADS})).T"
    body += f"tile = kaio.shared({dtype}, {shape}", "own = tile[t]"
    body.append(f"own[:] = ({writer.expression(dtype, 0)}, 1, 2, 3) * 2")
    writer.declare(Place("own", View(dtype, "shared"), assignable=False))
    writer.contiguous += ("own",) * by_rows
    element = "tile[:kaio.block_dim.x][t - 1, offsets[t, 2]]"
    return ["kaio.barrier()", writer.record(Place(element, dtype))]


def generate(seed: int, wild: bool) -> Program:
    rng = Random(2 * seed + wild)
    default_float = rng.choice(("f32", "f32", "f64"))
    layout = rng.choice(("contiguous", "contiguous", *LAYOUTS))
    writer = Drills(rng, wild, default_float)
    helpers = []
    for _ in range(rng.choice((0, 0, 1, 1, 2))):
        writer.budget = 3
        helpers.append(writer.function())
    dtype = BOOL if rng.random() < 0.05 else writer.some_type()
    body = ["t = kaio.thread_idx.x", "int_out, real_out, row = ints[t], reals[t], data[t, :8]"]
    for position, name in enumerate([*writer.types, rng.choice(writer.types)]):
        source = f"{'real' if name in FLOATS else 'int'}_in[t, {position}]"
        body.append(f"{writer.declare(Place(writer.name(), name))} = {name}({source})")
    writer.declare(Place("row", View(dtype, "global"), assignable=False))
    writer.contiguous = ("scratch", "row")[: 1 + (layout == "contiguous")]
    body += writer.offsets()
    for name in rng.sample(("loose", "precise"), rng.randrange(3)):
        writer.declare(Place(name, ARGUMENT, assignable=False))
    if rng.random() < 0.2:
        local = View(writer.some_type(), "local")
        body.append(f"scratch = kaio.local({local.dtype}, 8)")
        body.append(f"scratch.store(0, ({writer.expression(local.dtype, 0)}, 1, 2, 3) * 2)")
        writer.declare(Place("scratch", local, assignable=False))
    ending = _share(writer, body) if rng.random() < 0.2 else []
    writer.in_kernel = True
    sorts = [None] * rng.randint(1, 2) + [writer.python_sort()]
    sorts += [View(dtype, "global")] * (rng.random() < 0.3)
    body += map(writer.definition, sorts + writer.groups[:1] * (3 if wild else rng.randrange(2)))
    writer.budget = rng.randint(5, 10)
    body += writer.lines(10)
    results = [p for p in writer.places if not isinstance(p.sort, Group | Stream)]
    results = [p for p in results if p.text != "row" and p.sort != ARGUMENT]
    # Reading everything would have most wild programs refused.
    results = [
        p for p in results if not wild or rng.random() < (0.3 if p.sort == DOUBTFUL else 0.7)
    ]
    body += map(writer.record, rng.sample(results, min(len(results), 14)))
    dtypes = {"data": dtype, "int_in": "i64", "real_in": "f64", "offsets": "i32"}
    dtypes |= {"ints": "i64", "reals": "f64"}
    parameters = ", ".join(f"{name}: Array2D[{each}]" for name, each in dtypes.items())
    header = f"def kernel({parameters}, loose, precise):"
    source = "\n".join([*helpers, header, indented("\n".join(body + ending))])
    offsets = np.array([[rng.randint(-3, 3) for _ in range(3)] for _ in range(THREADS)], np.int32)
    arrays = _inputs(rng, dtype, 16), _inputs(rng, "i64", 5), _inputs(rng, "f64", 5), offsets
    arrays += np.full((THREADS, SLOTS), 99, np.int64), np.full((THREADS, SLOTS), 99.0)
    floats = rng.choice(REALS), np.float64(rng.choice(REALS))
    settings = default_float, rng.random() < 0.8, rng.choice(TARGETS)
    return Program(seed, wild, source, arrays, floats, layout, *settings)
