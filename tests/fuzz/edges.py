"""Programs of index arithmetic, run with sizes and arguments at the edges of the size classes.

Every operand is converted to its operation's type, so NumPy's scalars give the right results from
the same text.
"""

import linecache
import types
from random import Random
from typing import NamedTuple

import numpy as np

import kaio
from kaio._types._layout import layout_of
from tests.fuzz.compare import Outcome
from tests.fuzz.statements import indented

THREADS, SLOTS, LAUNCHES = 4, 24, 9
TYPES = {"i32": np.int32, "u32": np.uint32, "i64": np.int64, "u64": np.uint64}
EDGES = [2**bits + step for bits in (15, 16, 30, 31, 32, 62, 63) for step in (-2, -1, 0, 1)]
SMALL = [0, 1, 2, 3, 5, 7, 12, 1000, *(each for each in EDGES if each <= 2**30), 2**30, 2**30]


def _conversion(dtype):
    return lambda number: np.uint64(int(number) % 2**64).astype(dtype)


class EdgeProgram(NamedTuple):
    seed: int
    source: str
    #: The type of each integer argument.
    dtypes: tuple[str, ...]

    def listing(self) -> str:
        imports = "import kaio\nfrom kaio import i32, i64, u32, u64\n"
        return f"# --mode edges --seed {self.seed}\n{imports}\n\n{self.source}\n"


class _Writer:
    def __init__(self, rng: Random, dtypes: tuple[str, ...]) -> None:
        self.rng, self.made, self.slots = rng, 0, 0
        self.readable = [*"abc"[: len(dtypes)], "t", "len(long)", "wide.shape[1]", "len(data)"]
        self.assignable: dict[str, str] = {}

    def name(self, letter: str = "v") -> str:
        self.made += 1
        return f"{letter}{self.made}"

    def dtype(self) -> str:
        return self.rng.choice(("i64", "i64", "i64", "i64", "i32", "i32", "u32", "u64"))

    def constant(self, dtype: str) -> str:
        number = self.rng.choice(EDGES if self.rng.random() < 0.2 else range(-4, 12))
        return f"{dtype}({_conversion(TYPES[dtype])(number)})"

    def value(self, dtype: str, depth: int = 2) -> str:
        rng = self.rng
        if depth <= 0 or rng.random() < 0.2:
            recent = self.readable[-3:] if rng.random() < 0.5 else self.readable
            return self.constant(dtype) if rng.random() < 0.25 else f"{dtype}({rng.choice(recent)})"
        a, b = self.value(dtype, depth - 1), self.value(dtype, depth - rng.randint(1, 2))
        forms = ["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} // {b}", "{a} % {b}"] * 2
        forms += "{a} & {b}", "{a} | {b}", "{a} ^ {b}", "min({a}, {b})", "max({a}, {b})", "~{a}"
        forms += "{a} << {n}", "{a} >> {n}", "{a} >> ({b} & {T}(31))", "{a} << ({b} & {T}(31))"
        forms += "-{a}", "abs({a})", "{a} if {test} else {b}", "{T}({other})", "{T}(data[{at}])"
        form = rng.choice(forms)
        parts = {"a": a, "b": b, "T": dtype, "n": f"{dtype}({rng.choice((1, 2, 3, 16, 30, 31))})"}
        parts["test"] = self.test(0) if "{test}" in form else ""
        parts["other"] = self.value(self.dtype(), depth - 1) if "{other}" in form else ""
        parts["at"] = f"i64({a}) % 128 - 64"
        return f"({form.format(**parts)})"

    def test(self, depth: int = 1) -> str:
        rng, dtype = self.rng, self.dtype()
        if depth and rng.random() < 0.4:
            forms = "{} and {}", "{} or {}", "not ({} and {})", "({}) & ({})"
            return rng.choice(forms).format(self.test(depth - 1), self.test(depth))
        if rng.random() < 0.2:
            a, b = f"{dtype}({rng.choice(self.readable)})", self.value(dtype, 0)
            forms = "0 <= {0} < {1}", "{0} < 0 or {0} >= {1}", "{0} > -1 and {1} >= {0}"
            forms += "0 <= {0} < 64 and data[{0}] > 0", "{0} < {1} or data[i64({0}) % 64] > 0"
            return f"({rng.choice(forms).format(a, b)})"
        a, b = self.value(dtype, rng.randint(0, depth)), self.value(dtype, rng.randint(0, depth))
        return f"{a} {rng.choice(('<', '<', '<=', '>', '>=', '==', '!='))} {b}"

    def block(self, depth: int, *known: str) -> str:
        readable, assignable = [*self.readable], {**self.assignable}
        self.readable += known
        lines = [self.statement(depth) for _ in range(self.rng.randint(1, 3))] + [self.record()]
        self.readable, self.assignable = readable, assignable
        return indented("\n".join(lines))

    def record(self, value: str = "") -> str:
        self.slots += 1
        slot = f"out[t, {self.slots % SLOTS}]"
        return f"{slot} = {slot} * 3 + i64({value or self.value(self.dtype())})"

    def statement(self, depth: int) -> str:
        kinds = [self.define, self.define, self.assign, self.assign, self.sweep, self.far_element]
        kinds.append(self.windows)
        if depth:
            kinds += [lambda: self.branch(depth - 1)] * 3 + [lambda: self.loop(depth - 1)] * 3
        return self.rng.choice(kinds)()

    def define(self) -> str:
        name, dtype = self.name(), self.dtype()
        line = f"{name} = {self.value(dtype)}"
        self.readable.append(name)
        self.assignable[name] = dtype
        return line

    def assign(self) -> str:
        if not self.assignable:
            return self.define()
        (a, first), (b, second) = self.rng.choices([*self.assignable.items()], k=2)
        if a != b and self.rng.random() < 0.3:
            return f"{a}, {b} = {first}({b}), {second}({a})"
        change = self.rng.choice((f"{a} + ", f"{a} - ", ""))
        return f"{a} = {change}{self.value(first, 1)}"

    def branch(self, depth: int) -> str:
        text = f"if {self.test()}:\n{self.block(depth)}"
        return f"{text}\nelse:\n{self.block(depth)}" if self.rng.random() < 0.5 else text

    def loop(self, depth: int) -> str:
        """A loop over numbers of any size, which a count of its trips cuts short."""
        rng, trips, counter = self.rng, self.name("n"), self.name()
        dtype = rng.choice(("i64", "i64", "i32"))
        start, stop = (self.value(dtype, rng.randint(0, 1)) for _ in range(2))
        if rng.random() < 0.4:
            start = f"{stop} {rng.choice('+-')} {dtype}({rng.choice((2, 5))})"
        step = rng.choice(("1", "1", "-1", "2", "-3", str(2**30), f"{self.value(dtype, 0)} or 1"))
        if rng.random() < 0.3:
            head, known = f"while {self.test()}:", ()
        else:
            head, known = f"for {counter} in kaio.range({start}, {stop}, {step}):", (counter,)
        leave = indented(f"{trips} += 1\nif {trips} > 5:\n    break")
        skip = indented(f"if {self.test(0)}:\n    continue") if rng.random() < 0.2 else ""
        return "\n".join(
            filter(None, [f"{trips} = 0", head, leave, skip, self.block(depth, *known)])
        )

    def sweep(self) -> str:
        """A short loop, whose addresses can be stepped and may count from the end."""
        rng, total, k = self.rng, self.name(), self.name()
        low, high, by = (self.value("i64", 0) for _ in range(3))
        step = rng.choice(("1", "1", "2", f"{by} % 2 + 1"))
        start = rng.choice(("0", f"{low} % 9", f"{low} % 24 - 12", f"i32({low} % 9 - 2)"))

        def index() -> str:
            forms = "{0}", "{0}", "{0} + 3", "{0} - 2", "-{0}", "5 - {0}", "2 * {0}", "{0} * {1}"
            forms += "{0} + {1}", "{0} * {0} % 9", "{1}", "{0} // 2", "i32({0}) << 1"
            return rng.choice(forms).format(k, f"({by} % 4 - 1)")

        def element() -> str:
            forms = (
                "data[{}]",
                "data[::-1][{}]",
                "table[{}, {}]",
                "table.T[{}, {}]",
                "table[{}][{}]",
            )
            return rng.choice(forms).format(index(), index())

        body = rng.choice((f"{total} = {total} * 3 + {element()}", f"{total} += {element()}"))
        if rng.random() < 0.3:
            body = f"{total} {rng.choice('+-')}= i64({element()}) >> {rng.randint(0, 6)}"
        if rng.random() < 0.3:
            body += f"\nspare[t, {index()}] {rng.choice(('=', '^='))} {element()}"
        if rng.random() < 0.2:
            body += f"\nspare[t, {rng.choice(('-1', '2', f'{by} % 4 - 1'))}] ^= {element()}"
        if rng.random() < 0.4:
            at, far = self.name(), rng.choice((self.value("i64", 0), "-3", str(2**32 - 5)))
            guarded = indented(
                f"{total} += {rng.choice(('data[', 'table[3, ', 'table.T[3, '))}{at}]"
            )
            body += f"\n{at} = i64({far} {rng.choice('+-')} {k})\nif 0 <= {at} < 64:\n{guarded}"
        bounds = f"{start}, {high} % 24, {step}"
        if rng.random() < 0.3:
            bounds = f"{high} % 24, {start}, -({step})"
        loop = f"for {k} in kaio.range({bounds}):\n{indented(body)}"
        return f"{total} = i64(0)\n{loop}\n{self.record(f'{total} // 3')}"

    def far_element(self) -> str:
        at, row = self.value("i64", 1), self.value("i64", 1)
        forms = f"long[{at} % len(long)]", f"long[-1 - {at} % len(long)]", "len(long[1::2])"
        forms += (f"wide[{row} % 6 - 3, {at} % wide.shape[1] - wide.shape[1]]",)
        step = self.rng.choice(("", "2", "-1", "-3"))
        forms += (f"len(long[{self.value('i32', 0)} : {row} : {step}])",)
        forms += (f"i64(sum(i64(v) for v in data[{at} : {self.value('i32', 0)} : {step}]))",)
        return self.record(self.rng.choice(forms))

    def windows(self) -> str:
        """Slices of constant length, which may slide, and may reach past either end."""
        rng, total, k, at = self.rng, self.name(), self.name(), self.value("i64", 1)
        near = rng.choice(("-3", "0", "1", "20", "55", "60"))
        first = rng.choice((f"i32({at} % 150 - 75)", f"{at} % 150 - 75", at, f"{near} + t"))
        start, slides = self.name(), rng.random() < 0.6

        def window() -> str:
            i = rng.choice((f"{start} + {k}", f"{start} - {k}", start, k) if slides else [start])
            return f"{i} - {rng.randint(0, 2)} : {i} + {rng.randint(1, 3)}"

        def use() -> str:
            forms = (
                "{0} += sum(i64(v) for v in data[{1}])",
                "{0} += sum(i64(v) ^ i64(w) for v, w in zip(data[{1}], table[5, {2}]))",
                "{0} = {0} * 3 + sum(sum(i64(v) for v in row) for row in table[{1}, {2}])",
                "for v in spare[t, {1}]:\n    {0} = {0} * 3 + i64(v)\n    if v > 0:\n        break",
                "spare[t, {1}] = i32({0} + 1)",
                "{0} += len(data[{1}])",
            )
            return rng.choice(forms).format(total, window(), window())

        body = "\n".join(use() for _ in range(rng.randint(1, 3)))
        if slides:
            bounds = rng.choice(("{} % 9", "{} % 9, 0, -1", "2, {} % 12"))
            head = f"for {k} in kaio.range({bounds.format(self.value('i64', 0))}):"
            body = f"{head}\n{indented(body)}"
        return f"{start}, {total} = {first}, i64(0)\n{body}\n{self.record(total)}"


def generate(seed: int) -> EdgeProgram:
    rng = Random(seed)
    dtypes = "i64", rng.choice(("i64", "i32")), rng.choice((*TYPES,))
    writer = _Writer(rng, dtypes)
    scalars = ", ".join(f"{name}: {dtype}" for name, dtype in zip("abc", dtypes, strict=True))
    header = f"def kernel(out, spare, data, table, long, wide, {scalars}):"
    body = ["    t = kaio.global_idx.x", writer.block(2), writer.block(2)]
    return EdgeProgram(seed, "\n".join([header, *body]), dtypes)


def _launches(program: EdgeProgram):
    """Yield arguments whose classes widen, so that every variant on the way is run."""
    rng = Random(program.seed)
    data = np.random.default_rng(program.seed).integers(-(2**31), 2**31, (65, 64), np.int32)
    for launch in range(LAUNCHES):
        pool = SMALL if launch < 4 else SMALL + [-each for each in SMALL]
        pool = pool if launch else [0, 1, 2, 3, 5, 9, 16, 17]
        pool = pool if launch < 6 else pool + EDGES + [-each for each in EDGES]
        sizes = SMALL[1:] if launch < 7 else [2**30, 2**30 + 1, 2**31, 2**32 + 5]
        scalars = [_conversion(TYPES[each])(rng.choice(pool)) for each in program.dtypes]
        if launch < 4:
            scalars = [min(each, 2**30) for each in scalars]
        long = np.broadcast_to(data[0, :1], (rng.choice(sizes),))
        wide = np.broadcast_to(data[0, :3, None], (3, rng.choice(sizes)))
        results = np.zeros((THREADS, SLOTS), np.int64), np.zeros((THREADS, 64), np.int32)
        scalars = [TYPES[dtype](each) for dtype, each in zip(program.dtypes, scalars, strict=True)]
        yield results, (data[0], data[1:], long, wide, *scalars)


def _function(program: EdgeProgram, names: dict):
    file, text = f"edges_{program.seed}.py", program.source + "\n"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), names := {"__name__": "program", **names})
    return names["kernel"]


def _on_host(program: EdgeProgram, results, inputs) -> list[np.ndarray] | None:
    """Return what the threads write, or None if one of them divides by zero or is out of bounds."""
    index, results = types.SimpleNamespace(), [each.copy() for each in results]
    names = {name: _conversion(dtype) for name, dtype in TYPES.items()}
    names["kaio"] = types.SimpleNamespace(global_idx=index, range=range)
    function = _function(program, names)
    try:
        with np.errstate(over="ignore", divide="raise"):
            for index.x in range(THREADS):
                function(*results, *inputs)
    except (FloatingPointError, IndexError, NameError):  # shrinking may unset a name
        return None
    return results


def on_device(device: kaio.Device, array: np.ndarray):
    """Copy an array, and keep a last axis of any length that repeats one element."""
    if array.strides[-1]:
        return device.alloc_from(array)
    first = device.alloc_from(array[..., :1])._array
    return first.view(layout_of(first.dtype, array.shape, (*first.strides[:-1], 0)))


def compare(program: EdgeProgram, device: str = "sim") -> Outcome:
    function = _function(program, {"kaio": kaio, **{name: getattr(kaio, name) for name in TYPES}})
    kernel = kaio.kernel(check=program.seed % 8 == 0, any_size=program.seed % 8 == 1)(function)
    devices = [kaio.Device("sim", gpu_code=True)]
    devices += [] if device.startswith("sim") else [kaio.Device(device)]
    verdict = "unspecified"
    for results, inputs in _launches(program):
        if (want := _on_host(program, results, inputs)) is None:
            continue
        verdict = "right"
        for where in devices:
            arrays = [on_device(where, each) for each in (*results, *inputs[:4])]
            call = f"on {where}, with sizes {len(inputs[2])}, {inputs[3].shape[1]} and {inputs[4:]}"
            try:
                kernel[2, THREADS // 2](*arrays, *inputs[4:])
                got = [each.to_host() for each in arrays[:2]]
            except kaio.CompileError as error:
                return Outcome("refused", "it does not compile", str(error))
            except Exception as error:
                return Outcome("wrong", type(error).__name__, f"{call}: {error}")
            if not all(map(np.array_equal, got, want)):
                return Outcome("wrong", "a result differs", f"{call}:\n{got[0]}\nnot\n{want[0]}")
    return Outcome(verdict)
