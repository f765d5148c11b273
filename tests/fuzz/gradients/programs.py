"""Writes whole programs, of each kind that has derived gradients, and draws their arguments."""

import random
from typing import NamedTuple

import numpy as np

from tests.fuzz.gradients.fragments import FragmentWriter
from tests.fuzz.gradients.writer import PRELUDE, Writer

#: Seeds take these in turn.
KINDS = "threads", "blocks", "fragments", "threads", "functions", "blocks", "threads", "elementwise"
_HEAD = "def kernel(x, y, z, k, n, long, out, flat, sums):"


class Program(NamedTuple):
    kind: str
    source: str
    #: The type that it computes in, and the one that decides the tolerance.
    real: str
    precision: str
    arguments: dict
    #: The types of the arrays of floats among those, and the ones whose gradients are wanted.
    dtypes: dict[str, str]
    wanted: list[str]
    #: The gradient of each output.
    weights: dict[str, np.ndarray]
    grid: int = 1
    block: int = 1
    #: The rows of a block.
    height: int = 1
    #: The threads that hold a fragment.
    team: int = 1
    #: Whether it is launched with `over=`.
    is_flat: bool = False
    has_few_checkpoints: bool = False
    #: How many programs of this seed were ill-conditioned.
    attempt: int = 0

    def listing(self):
        given = {k: getattr(e, "shape", e) for k, e in self.arguments.items()}
        launch = f"[{self.grid}, {self.block}]"
        return f"# {self.dtypes}, {given}, by {self.wanted}, {launch}\n{self.source}"


def _program(writer, kind, floats, others, outputs, **launch):
    """`floats` has the shape and type of each array of floats, and `outputs` each one's shape."""
    data, arguments = np.random.default_rng(writer.random.getrandbits(32)), {}
    for name, (shape, dtype) in floats.items():
        values = (
            data.normal(0, 0.8, shape[::-1]).T if writer.chance(0.2) else data.normal(0, 0.8, shape)
        )
        # They must be exact in their type.
        unit = {"f64": 2.0**-52, "f32": 2.0**-20, "f16": 2.0**-8, "bf16": 2.0**-6}[dtype]
        arguments[name] = (np.floor(values.clip(-1.9, 1.9) / unit) + 0.5) * unit
    for name, each in others.items():
        is_shape = type(each) is tuple
        arguments[name] = data.integers(0, 6, each, writer.pick("i4", "i8")) if is_shape else each
    wanted = [name for name in floats if writer.chance(0.9)] or [*floats]
    wanted *= kind != "functions"
    weights = {name: data.integers(-8, 9, shape) / 4 for name, shape in outputs.items()}
    dtypes = {name: dtype for name, (_, dtype) in floats.items()}
    source = "\n".join([PRELUDE, *writer.lines, ""])
    return Program(
        kind, source, writer.real, writer.precision, arguments, dtypes, wanted, weights, **launch
    )


def _per_thread_program(writer, kind, rows, **launch):
    narrow = writer.pick("f32", "f16", "bf16") if writer.real == "f32" else "f64"
    floats = {"x": ((rows, 5), writer.real), "y": ((7,), narrow), "z": ((rows, 4), writer.real)}
    long = writer.pick(20, 20, 70, 140) if rows < 20 else writer.pick(7, 14)
    others = {"k": (rows,), "n": writer.pick(0, 1, 2, 3, 4, 4, 5, 5), "long": long}
    outputs = {"out": (rows, 4), "flat": (rows,), "sums": (3,)}
    return _program(writer, kind, floats, others, outputs, **launch)


def _begin_thread(writer):
    writer.floats, writer.integers = ["a", "b", "c"], ["long", "n", "i", "k[i]"]
    writer.reads = ["x[i, 0]", "x[i, INT % 5]", "x[i, INT % 5]", "x[i, -1]", "real(y[INT % 7])"]
    writer.reads += ["x[INT % len(x), 3]", "real(y[k[i]])", "x[i - 1][2]"][: writer.pick(0, 3, 3)]
    writer.reads += writer.pick(
        [],
        ["z[i, INT % 4]"],
        ["z[i].sum()"],
        ["(x if INT % 2 else z)[i, 1]", "z.T[::-1][INT % 4, i]"],
    )
    writer.line(f"a, b, c = x[i, 1], x[i, 2], {writer.pick('x[i, 3]', 'real(0)', '0.0', '1.0')}")
    writer.declare_more()

    def store():
        texts = ["out[i, INT % 4] = E", "out[i, 1] = E", "flat[i] = E", "flat[i] += E"]
        texts += ["kaio.atomic.add(sums, INT % 3, E)"] * 2 + ["kaio.atomic.add(out, (i, 2), E)"]
        texts += [
            "out[i, INT % 4] -= E",
            "out[i] = z[i] * E",
            "(out[i] if TEST else flat[i:])[0] = E",
            *["out[i, 1:] = V"] * 2 * writer.has_vectors,
        ]
        writer.line("flat[i] *= U" if writer.chance(0.02) else writer.pick(*texts), 1)

    writer.extra_statements = [store] * 2
    if writer.chance(0.1):
        writer.line("def nudge(by):")
        for each in "nonlocal b", "if by > 0: b = 0.5 * b + by * a":
            writer.line(f"    {each}")
        writer.extra_statements += [lambda: writer.line("nudge(U)", 1)]


def _end_thread(writer):
    writer.line(f"out[i, 0] {writer.pick('=', '=', '+=')} {writer.everything()}")
    writer.line(writer.pick("out[i, 3] = A", "kaio.atomic.add(sums, 0, A)", "flat[i] = E"), 1)


def _threads(writer):
    """Threads that share nothing but their inputs and some sums."""
    rows, block = writer.random.randint(1, 7), writer.pick(4, 32)
    heads = ["if (i := kaio.global_idx.x) < len(x):"] * 2 + [None] * 2
    head = writer.pick(*heads, "for i in range(kaio.global_idx.x, len(x), 4):")
    is_strided = bool(head) and head.startswith("for")
    with writer.within(_HEAD):
        if not head:
            writer.line("i = kaio.global_idx.x")
            writer.line("if i >= len(x): return")
        with writer.within(head, exits=["out[i, 0] = E\nreturn"]):
            _begin_thread(writer)
            writer.statements(writer.random.randint(0, 2))
            writer.pick(writer.loop, writer.loop, writer.branch)()
            writer.statements(writer.random.randint(0, 2))
            _end_thread(writer)
    launch = {"grid": 1, "block": 4} if is_strided else {"grid": -(-rows // block), "block": block}
    return _per_thread_program(writer, "threads", rows, is_flat=writer.chance(0.7), **launch)


def _together(writer, size, has_shared, is_whole):
    """Write a statement that all the threads run. Unless it `is_whole`, some have returned."""

    def collective():
        teams = ["block", "block", "warp"]
        texts = ["{}.sum(E) / 9", "{}.max(E)", "{}.min(E)", "{}.cumsum(E) / 9", "E / {}.sum(P)"]
        texts += ["{}.reduce(0.1 * U, combined)", "{}.scan(0.1 * U, combined)"]
        texts += ["E * block.count(TEST) / 9", "warp.shuffle(E, INT % 8)", "warp.shuffle(E, 3)"]
        texts += ["warp.shuffle_xor(E, 5)", "warp.shuffle_up(E, 2)", "warp.shuffle_up(E, n)"]
        texts += ["warp.shuffle_down(E, 3)", "warp.shuffle_xor(E, n)"]
        text = writer.pick(*texts).format(writer.pick(*teams))
        writer.line(writer.pick("A = {}", "A += 0.3 * {}", "A = U * {}").format(text), 1)

    def in_warps():
        """Each warp goes its own way."""
        j = writer.name("j")
        heads = "if t < 32:", f"for {j} in range(t // 32 + n):", "if warp.any(A > 1.4):"
        with writer.within(writer.pick(*heads), trips=5 * writer.trips):
            texts = "A = U * warp.sum(U) / 9", "A += warp.shuffle_xor(U, 1)", "A = warp.max(U)"
            writer.line(writer.pick(*texts), 1)
            if has_shared and writer.chance(0.5):
                for each in (
                    "new = lanes[t ^ 1]",
                    "warp.sync()",
                    "lanes[t] = U * new",
                    "warp.sync()",
                ):
                    writer.line(each, 1)
                writer.line("A += lanes[t ^ 2]")

    def publish():
        texts = [
            "s[t] = new",
            "r[t] = new",
            f"s[{size - 1} - t] = new",
            "if t % 3 == 0: r[t] *= new",
        ]
        texts += ["s[t] += new", "kaio.atomic.add(r, k[i], 0.1 * new)", "if t == 0: s[n] = new"]
        texts += [f"r[t] = new * s[(t + 1) % {size}]"]
        for each in "new = U", "kaio.barrier()", writer.pick(*texts), "kaio.barrier()":
            writer.line(each, 1)
        if writer.chance(0.15):
            writer.line("s, r = r, s")

    def tree():
        n = writer.name("n")
        writer.line(f"{n} = {writer.pick(4, 'n % 3 + 1')}")
        writer.line("kaio.barrier()")
        with writer.within(f"while {n} > 0:"):
            both = f"s[t], s[t + {n}]"
            change = writer.pick(f"+= s[t + {n}]", f"= max({both})", f"= combined({both})")
            for each in f"if t < {n}: s[t] {change}", "kaio.barrier()", f"{n} //= 2":
                writer.line(each)

    def control():
        j = writer.name("j")
        heads = [(f"for {j} in range(n):", 5)] * 3 + [(f"for {j} in range(2):", 2)]
        heads += [
            ("if n > 1:", 1),
            ("if block.any(A > 1.2):" if is_whole else "if n < 4:", 1),
            ("if kaio.block_idx.x == 0:", 1),
        ]
        heads += [(f"for {j} in range(long):", 30)] * (writer.trips == 1 and size <= 32)
        head, trips = writer.pick(*heads)
        integers = writer.integers + [j] * (trips > 1)
        with writer.within(head, trips=writer.trips * trips, integers=integers):
            for at in range(writer.random.randint(1, 3)):
                if at and trips > 1 and writer.chance(0.2):
                    test = writer.pick(f"{j} == 2", *["block.max(A) > 1.5"] * is_whole)
                    writer.line(f"if {test}: {writer.pick('break', 'continue')}")
                _together(writer, size, has_shared, is_whole)

    def alone():
        with writer.within(trips=max(writer.trips, 2)):  # which rules out the longest loops
            writer.statements(1)

    kinds = [*[collective] * (1 if has_shared else 4), in_warps] * is_whole
    kinds += [publish, publish, publish, tree] * has_shared
    writer.pick(*kinds, alone, alone, *[control] * (0, 4, 1, 0)[writer.depth])()


def _blocks(writer):
    """Threads that work together, through shared memory and collectives."""
    size, has_shared = writer.pick(8, 8, 32, 32, 40, 64), writer.chance(0.6)
    grid = writer.pick(1, 2) if size < 40 else 1
    height, spare = writer.pick(1, 1, 1, 2), 24 * (has_shared and writer.chance(0.1))
    is_whole, block = not spare, size + spare
    with writer.within(_HEAD):
        if height == 1 and is_whole:
            writer.line("i, t = kaio.global_idx.x, kaio.thread_idx.x")
        else:
            writer.line(f"t = kaio.thread_idx.x + {block // height} * kaio.thread_idx.y")
            writer.line(f"i = {size} * kaio.block_idx.x + t")
        if spare:
            writer.line(f"if t >= {size}: return")
        _begin_thread(writer)
        if has_shared:
            writer.line(f"s, r = kaio.shared(real, {size}), kaio.shared(real, {size})")
            writer.line(f"lanes = kaio.shared(real, {size})")
            writer.line("s[t], r[t], lanes[t] = E, E, E", 0)
            writer.line("kaio.barrier()")
            writer.reads += ["s[t]", "s[t - 1]", f"s[INT % {size}]", "s[0]", "r[k[i]]", "r[t]"] * 2
        for _ in range(writer.random.randint(2, 3)):
            _together(writer, size, has_shared, is_whole)
        if has_shared:
            writer.line("A += s[t - 2] * r[t]")
        if writer.chance(0.2):
            writer.line("if TEST: return")
            if has_shared and writer.chance(0.15):
                writer.line("kaio.barrier()")
                writer.line("A *= s[t - 1]")
        _end_thread(writer)
    launch = {"grid": grid, "block": block, "height": height}
    launch["is_flat"] = height == 1 and writer.chance(0.3)
    return _per_thread_program(writer, "blocks", grid * size, **launch)


def _functions(writer):
    """A kernel that stores what `kaio.grad` or `kaio.vjp` gives."""
    rows, is_vjp = writer.random.randint(2, 7), writer.chance(0.5)
    result = writer.pick("{}, E", "np.array([{}, E])") if is_vjp else "{}"
    with writer.within(_HEAD), writer.within("if (i := kaio.global_idx.x) < len(x):"):
        # It may use what it was given as an argument, and that use is a constant.
        writer.line("first = x[i, 0]")
        reads = writer.pick([], ["first", "z[i, INT % 4]"])
        head, count = "def function(a, b, c, n, long):", writer.random.randint(2, 4)
        writer.function(head, ["a", "b", "c"], ["long", "n"], count, result, reads=reads)
        head = writer.pick(None, None, "for j in range(n):", "if x[i, 4] > -0.5:")
        with writer.within(head):
            second = writer.pick("x[i, 1]", "x[i, 1]", "x[i, 0]", "out[i, 0] / 9 + 0.3")
            given = f"first, {second}, real(y[i]), k[i], long"
            if not is_vjp:
                writer.line(f"out[i, 0], out[i, 1] = kaio.grad(function, (0, 1))({given})")
                writer.line(f"flat[i] = kaio.grad(function, 2)({given})")
            else:
                weights = "(x[i, 2], x[i, 3])" if result[0] == "{" else "x[i, 2:4]"
                writer.line(f"results, pull_back = kaio.vjp(function, {given})")
                writer.line(f"out[i, 0], out[i, 1], out[i, 2] = pull_back({weights})[:3]")
                writer.line("flat[i] = results[0]")
    return _per_thread_program(writer, "functions", rows, block=32)


def _elementwise(writer):
    head, count = "def kernel(a, b, c, n, long):", writer.random.randint(1, 2)
    writer.function(head, ["a", "b", "c"], ["long", "n"], count, "{}, E")
    shapes = [(2, 3), writer.pick((2, 3), (3,), (2, 1)), writer.pick((2, 3), (1, 3), (1,))]
    floats = {name: (shape, writer.real) for name, shape in zip("abc", shapes, strict=True)}
    others = {"n": writer.pick((2, 3), (3,), 3), "long": writer.pick(20, 100)}
    return _program(writer, "elementwise", floats, others, {"first": (2, 3), "second": (2, 3)})


def _fragments(scalars):
    team, block, grid = (
        scalars.pick("block", "block", "warp"),
        scalars.pick(32, 64),
        scalars.pick(1, 1, 2),
    )
    writer = FragmentWriter(scalars.random.random(), scalars.real, team)
    writer.helpers, writer.depth = scalars.helpers, 1
    teams = block // 32 if team == "warp" else 1
    writer.line(f"me = {teams} * kaio.block_idx.x" + " + warp.index()" * (team == "warp"))
    writer.arithmetic()
    writer.statements(writer.random.randint(1, 3))
    for name in [*writer.shapes][-2:]:
        writer.store(name)
    if writer.precision == writer.real:  # the helpers may round to narrower types
        writer.precision = scalars.precision
    head = f"def kernel({', '.join([*writer.inputs, 'k', 'n', *writer.outputs])}):"
    writer.lines[:0] = [*scalars.lines, head]
    narrow = writer.pick("f16", "bf16")
    floats = {
        k: (tuple(e), narrow if k in writer.narrow else writer.real)
        for k, e in writer.inputs.items()
    }
    outputs = {k: [size or teams * grid for size in e] for k, e in writer.outputs.items()}
    others = {"k": (30,), "n": writer.pick(0, 1, 2, 3, 3, 4)}
    launch = {"grid": grid, "block": block, "team": block // teams}
    return _program(writer, "fragments", floats, others, outputs, **launch)


def generate(seed, attempt=0, kind=None):
    real = "f32" if random.Random(seed).random() < 0.2 else "f64"
    writer = Writer(f"{seed} {attempt}", real)
    if writer.chance(0.3):
        writer.helper()
    makers = _threads, _blocks, _functions, _elementwise, _fragments
    make = {each.__name__[1:]: each for each in makers}[kind or KINDS[seed % len(KINDS)]]
    return make(writer)._replace(attempt=attempt, has_few_checkpoints=writer.chance(0.5))
