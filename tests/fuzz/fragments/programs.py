"""Writes the programs. Every number in them is a small integer, so all results are exact."""

import math
import random
from typing import NamedTuple

import numpy as np

import kaio
from tests.fuzz.fragments.reference import WIDE

DTYPES = "f32", "f16", "bf16", "i32", "i8", "f64"
SIZES = 1, 2, 3, 5, 8, 8, 12, 16, 16, 24, 31, 32, 32, 40, 64, 64, 80, 96, 128
MOST_PER_THREAD = 24
PRELUDE = '''
def small(x, dtype):
    return (x.astype(i32) % 7 - 3).astype(dtype)


def steps(value, other):
    count, value = 0, abs(int(value)) + 1
    while value > 1:
        value, count = value // 2, count + (3 if other > 0 else 1)
    return count + 12 // (abs(int(other)) + 1)


def then(a, b):
    """Composes the maps x -> m * x + c modulo 7, which are coded as 7 * m + c."""
    return a // 7 * (b // 7) % 7 * 7 + (a % 7 * (b // 7) + b % 7) % 7
'''


class Variable(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


class Program(NamedTuple):
    source: str
    team: str
    threads: int
    teams: int
    arrays: dict[str, np.ndarray]
    outputs: list[str]
    #: The arguments `n`, a count from 0 to 5, and `shift`, from -9 to 9.
    numbers: tuple[int, int]


class Writer:
    def __init__(self, seed):
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        self.team = self.random.choice(["block"] * 4 + ["warp", "warpgroup"])
        sizes = {"block": [32, 64, 96, 128, 128, 192, 256, 384], "warp": [32], "warpgroup": [128]}
        self.threads = self.random.choice(sizes[self.team])
        self.teams = 1 if self.team == "block" else self.random.choice([1, 2, 3])
        self.lines, self.depth, self.count = [], 1, 0
        self.variables, self.arrays, self.outputs = [], {}, []

    def chance(self, share):
        return self.random.random() < share

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def fits(self, shape):
        return 0 < math.prod(shape) <= min(MOST_PER_THREAD * self.threads, 4096 // self.teams)

    def shape(self, rank=None):
        rank = rank or self.random.choice([1, 2, 2, 2, 3])
        while True:
            sizes = (*SIZES, 130, 256) if rank > 1 else (*SIZES, 100, 256, 500, 1000, 1024)
            if self.fits(shape := tuple(self.random.choices(sizes, k=rank))):
                return shape

    def array(self, shape, dtype, is_output=False):
        """Add an argument, and return an expression for a view of it with about this shape."""
        name, aligned = self.name("out" if is_output else "x"), self.chance(0.6)
        sizes = [max(size + self.random.choice([0, 0, -1, -3, -8, 2, 16]), 1) for size in shape]
        sizes[-1] += -sizes[-1] % 16 if aligned else 0
        view = self.random.choice([""] * 6 + [".T", "[..., 1:]", "[..., ::2]", "[::-1]"])
        sizes[-1] = sizes[-1] * 2 if "::2" in view else sizes[-1] + ("1:" in view)
        sizes = [self.teams] * is_output + sizes[:: -1 if view == ".T" else 1]
        self.arrays[name] = self.data.integers(-3, 4, sizes).astype(getattr(kaio, dtype).dtype)
        self.outputs += [name] * is_output
        return f"{name}{'[me]' * is_output}{view}"

    def start(self):
        return self.random.choice(["0"] * 5 + ["8", "16", "1", "-2", "-16", "shift", "16 * shift"])

    def place(self, rank):
        return "(" + "".join(f"{self.start()}, " for _ in range(rank)) + ")"

    def define(self, text, shape, dtype=None, keeps=False):
        """Unless it `keeps` the type and the range of its operand, the value is made small."""
        dtype = dtype or self.random.choice(DTYPES)
        self.variables.append(made := Variable(self.name("v"), tuple(shape), dtype))
        self.line(f"{made.name} = {text if keeps else f'small({text}, {dtype})'}")
        return made

    def load(self, shape=None, dtype=None):
        shape, dtype = shape or self.shape(), dtype or self.random.choice(DTYPES)
        outer = [3] * self.chance(0.25)
        at = self.random.choice(["1", "n", "me", "shift"]) + ", " if outer else ""
        array, fill = self.array([*outer, *shape], dtype), self.random.choice([0, 0, 2])
        text = f"team.load({array}, ({at}{self.place(len(shape))[1:]}, {shape}, fill={fill})"
        return self.define(text, shape, dtype, keeps=True)

    def pick(self, test=lambda each: True, otherwise=None):
        found = [each for each in self.variables if test(each)]
        return self.random.choice(found[-6:]) if found else (otherwise or self.load)()

    def of_shape(self, shape, dtype=None):
        def suits(each):
            return each.shape == tuple(shape) and dtype in (None, each.dtype)

        return self.pick(suits, lambda: self.load(tuple(shape), dtype))

    def broadcasting(self, shape):
        """Return an expression whose value broadcasts to a shape."""
        if self.chance(0.15):
            return self.random.choice(["shift", "2"])
        kept = [size if self.chance(0.7) else 1 for size in shape]
        if self.chance(0.2):
            axis = self.random.randrange(len(shape))
            return f"team.arange({shape[axis]})[:{', None' * (len(shape) - axis - 1)}]"
        return self.of_shape(kept[self.random.randrange(len(shape)) * self.chance(0.3) :]).name

    def mask(self, shape):
        return f"{self.of_shape([e if self.chance(0.7) else 1 for e in shape]).name} > -1"

    def arithmetic(self):
        v = self.pick()
        a, b = self.broadcasting(v.shape), self.broadcasting(v.shape)
        x = f"{v.name}.astype(f32)"
        texts = [f"{x} * {a} + {b}", f"{a} - {x}", f"np.maximum({x}, {a})", f"abs({x}) - {a} * 2"]
        texts += [f"np.where({x} > {a}, {x}, {b})", f"{v.name}.map(steps, {a})"]
        texts += [f"24 // (abs({v.name}.astype(i32)) + 1)", f"({x} < {a}) | ({x} == {b})"]
        self.define(self.random.choice(texts), v.shape)

    def reduction(self):
        v = self.pick()
        axis = self.random.randrange(len(v.shape))
        keeps = len(v.shape) == 1 or self.chance(0.5)
        shape = [*v.shape[:axis], *[1] * keeps, *v.shape[axis + 1 :]]
        name = self.random.choice(["sum", "sum", "max", "min", "argmax", "argmin", "any", "reduce"])
        x = f"{v.name}.astype(f32)" if v.dtype in ("f16", "bf16") else v.name
        if name == "reduce":
            self.define(f"({x}.astype(i32) * 5 + 25).reduce(then, {axis}, keepdims={keeps})", shape)
        elif self.chance(0.25):
            self.define(f"{x}.astype(i32) + {x}.{name}()", v.shape)
        else:
            self.define(f"{x}.{name}({axis}, keepdims={keeps})", shape)

    def scan(self):
        v = self.pick()
        axis = self.random.randrange(len(v.shape))
        texts = f"{v.name}.astype(f32).cumsum(", f"({v.name}.astype(i32) * 5 + 25).scan(then, "
        self.define(f"{self.random.choice(texts)}{axis})", v.shape)

    def rearranging(self):
        v = self.pick()
        axis, rank = self.random.randrange(len(v.shape)), len(v.shape)
        size, lead = v.shape[axis], ":, " * axis
        start = self.random.choice([0, size // 2, self.random.randrange(size)])
        stop = self.random.choice([size, self.random.randint(start + 1, size)])
        texts = [f"{v.name}.T", f"{v.name}[{lead}{start}:{stop}]", f"{v.name}[{lead}::-1]"]
        texts += [f"{v.name}[{lead}{start}::2]", f"{v.name}.reshape(-1, {size})"]
        texts += [f"{v.name}.reshape({math.gcd(size, 8)}, -1)", f"{v.name}.ravel()"]
        texts += [f"np.roll({v.name}, {e}, {axis})" for e in ("shift", start, -1)]
        texts += [f"{v.name}[{lead}{e}]" for e in (start, f"n % {size}") if rank > 1]
        texts += [f"{v.name}[{lead}None]"] * (rank < 3)
        texts += [f"np.concatenate([{v.name}, {v.name}[{lead}{start}:]], {axis})"] * 2
        if self.chance(0.1):
            index = f"{self.of_shape(v.shape).name}.astype(i32) * 5 % {size}"
            self.define(f"np.take_along_axis({v.name}, {index}, {axis})", v.shape, v.dtype, True)
            return
        text = self.random.choice(texts)
        shape = eval(text, {v.name: np.zeros(v.shape), "np": np, "shift": 0, "n": 0}).shape
        if self.fits(shape):
            self.define(text, shape, v.dtype, keeps=True)

    def _matrices(self):
        """Return the sizes and the type of a product."""
        sizes = (16, 32, 64, 64, 128) if self.chance(0.7) else SIZES
        while True:
            m, n, k = self.random.choices(sizes, k=3)
            if math.prod((m, n)) <= 64 * self.threads and all(map(self.fits, [(m, k), (k, n)])):
                return m, n, k, self.random.choice(["f16", "bf16"] * 2 + list(DTYPES))

    def product(self):
        m, n, k, dtype = self._matrices()
        if self.chance(0.5):
            known = self.pick(lambda each: len(each.shape) == 2, lambda: self.load((m, k), dtype))
            m, k = known.shape
            a = f"{known.name}.astype({dtype})"
        else:
            a = self.load((m, k), dtype).name
        if not (self.fits((m, n)) and self.fits((k, n))):
            return
        b = (
            f"{self.load((n, k), dtype).name}.T"
            if self.chance(0.4)
            else self.of_shape((k, n), dtype).name
        )
        sums = f"{self.of_shape((m, n)).name}.astype({WIDE[dtype]})"
        texts = f"{a} @ {b}", f"{sums} + {a} @ {b}", f"kaio.dot({a}, {b}, {sums}, tf32=True)"
        self.define(self.random.choice(texts), (m, n))

    def product_loop(self):
        m, n, k, dtype = self._matrices()
        if not self.fits((m, n)):
            return
        sums, at, is_turned = self.name("sums"), self.name("k"), self.chance(0.4)
        left, right = (
            self.array((m, 4 * k), dtype),
            self.array((3, n, 4 * k) if is_turned else (3, 4 * k, n), dtype),
        )
        self.arrays[table := self.name("table")] = self.data.integers(-1, 4, 6).astype(np.int32)
        page = self.random.choice(["1", f"{table}[{at} // {k}]"])
        self.line(f"{sums} = team.full({(m, n)}, 0, {WIDE[dtype]})")
        bounds = self.random.choice(
            [f"0, n * {k}, {k}", f"0, {3 * k}, {k}", f"(n - 1) * {k}, -1, -{k}"]
        )
        stages = self.random.choice([None, None, 1, 2, 3])
        trips = f"kaio.range({bounds}, stages={stages})" if stages else f"range({bounds})"
        self.line(f"for {at} in {trips}:")
        fill = self.random.choice([0, 0, 1])
        a = f"team.load({left}, ({self.start()}, {at}), {(m, k)}, fill={fill})"
        a = f"abs({a}).astype({dtype})" if self.chance(0.3) else a
        b = (
            f"(({page}, 0, {at}), {(n, k)}).T"
            if is_turned
            else f"(({page}, {at}, {self.start()}), {(k, n)})"
        )
        self.line(f"    {sums} += {a} @ team.load({right}, {b[1:]}")
        self.define(sums, (m, n))

    def fetching_loop(self):
        shape, dtype = self.shape(self.random.choice([1, 2])), self.random.choice(DTYPES)
        total, at, array = self.name("total"), self.name("k"), self.array((5, *shape), dtype)
        stages = self.random.randint(2, 4)
        self.line(f"{total} = team.full({shape}, 1, f32)")
        self.line(f"for {at} in kaio.range(-1, n, stages={stages}):")
        place, fill = self.place(len(shape))[1:], self.random.choice([0, 1])
        loaded = f"team.load({array}, ({at}, {place}, {shape}, fill={fill})"
        self.line(f"    {total} = {total} * 2 + {loaded}.astype(f32)")
        self.define(total, shape)

    def gather(self):
        v, dtype = self.pick(), self.random.choice(DTYPES)
        array, other = self.array((20, 40), dtype), self.broadcasting(v.shape)
        rows = f"{v.name}.astype(i32) * 1000 * ({v.name} < 0) + {v.name}.astype(i32)"
        columns = other if other in ("shift", "2") else f"{other}.astype(i32) % 9"
        text = f"team.gather({array}, ({rows}, {columns}), mask={v.name} >= 0, fill=1)"
        self.define(text, v.shape, dtype, keeps=True)

    def store(self, v=None):
        v = v or self.pick()
        dtype = v.dtype if self.chance(0.7) else "f32"
        options = [""] * 4 + [f", mask={self.mask(v.shape)}"] if self.chance(0.2) else [""]
        options += [", reduce='add'", ", reduce='max'"] * (
            dtype in ("f32", "i32") and self.chance(0.2)
        )
        array, rank = self.array(v.shape, dtype, is_output=True), len(v.shape)
        self.line(f"{v.name}.store({array}, {self.place(rank)}{self.random.choice(options)})")
        if self.chance(0.2):
            self.define(f"team.load({array}, {self.place(rank)}, {v.shape})", v.shape)
            self.line(
                f"{self.variables[-1].name}.astype({dtype}).store({array}, {self.place(rank)})"
            )

    def scatter(self):
        v = self.pick()
        array, index = self.array((20,), "i32", is_output=True), self.of_shape(v.shape).name
        if self.chance(0.5):
            rest = f"({index}.astype(i32),), mask={self.mask(v.shape)}, reduce='add'"
            self.line(f"{v.name}.astype(i32).scatter({array}, {rest})")
        else:
            act = f"lambda x, *at: kaio.atomic.add({array}, sum(at) % 9, int(x))"
            self.line(f"{v.name}.for_each({act})")

    def crossing(self):
        v = self.of_shape((self.threads, *[3] * self.chance(0.5)))
        self.define(f"team.from_threads({v.name}.astype(i32).to_threads() * 3 + 1)", v.shape)

    def control(self):
        """Change a variable under a branch or in a loop."""
        v, known = self.pick(), len(self.variables)
        heads = "if n > 2:", "for _ in range(n):", "for _ in range(2):", f"if {v.name}.max() > 2:"
        self.line(self.random.choice(heads))
        self.depth += 1
        self.statements(self.random.randint(0, 2))
        other = self.of_shape(v.shape).name
        turned = f"{v.name}.T" if v.shape == v.shape[::-1] else v.name
        self.line(f"{v.name} = small({turned}.astype(f32) * 2 + {other}, {v.dtype})")
        if self.chance(0.3):
            self.store(self.variables[-1])
        self.depth -= 1
        del self.variables[max(known, 1) :]

    def statements(self, count):
        kinds = [self.arithmetic, self.reduction, self.rearranging] * 3 + [self.product] * 2
        kinds += [self.product_loop] * 2 + [self.scan, self.gather, self.store, self.scatter]
        kinds += [self.crossing, self.load, self.fetching_loop] + [self.control] * 2 * (
            self.depth < 3
        )
        for _ in range(count):
            self.random.choice(kinds)()


def generate(seed):
    writer = Writer(seed)
    writer.load()
    writer.statements(writer.random.randint(2, 6))
    for each in writer.variables[-3:]:
        writer.store(each)
    head = f"def program(n, shift, {', '.join(writer.arrays)}):\n    me = own_team()"
    source = "\n".join([PRELUDE, "", head, *writer.lines, ""])
    numbers = writer.random.randint(0, 5), writer.random.randint(-9, 9)
    parts = writer.team, writer.threads, writer.teams, writer.arrays, writer.outputs
    return Program(source, *parts, numbers)
