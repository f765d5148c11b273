"""Writes per-thread code. Every function's argument is kept inside its domain."""

import contextlib
import random
import re

#: In a template, E stands for any expression, P for a positive one, and U for one within (-1, 1).
_ARITHMETIC = """E + E; E - E; E * E; E * E; E * E + E; E - E * E; E / P; -E; E ** 2; 0.5 * E;
    E * U; 1 / P; U ** 3; 1.5 - E; abs(E); max(E, E); min(E, E); max(E, 0.0); min(E, E, 0.7);
    (E if TEST else E); (E if TEST else 0.0); E * kaio.stop_gradient(E); E * (TEST)"""
UFUNCS = """np.sin(E); np.cos(E); np.tanh(E); np.exp(U); np.sqrt(P); np.log(P); np.square(E);
    np.maximum(E, E); np.minimum(E, E); np.maximum(E, 0); np.where(TEST, E, E);
    np.clip(E, -0.6, 0.9); np.reciprocal(P); far(E); np.sqrt(np.maximum(E, 0));
    kaio.stop_gradient(E) * E"""
RARE_UFUNCS = """np.cbrt(P); np.exp2(U); np.expm1(U); np.log2(P); np.log10(P); np.log1p(P);
    np.tan(U); np.sinh(U); np.cosh(U); np.arcsin(U); np.arccos(U); np.arctan(E); np.arcsinh(E);
    np.arccosh(1 + P); np.arctanh(U); np.arctan2(E, P); np.arctan2(P, E); np.hypot(E, P);
    np.power(P, U); P ** 1.5; 2 ** U; P ** -2; np.fabs(E); np.copysign(E, P - 1.1); np.fmod(E, P);
    E % P; E // P * E; np.floor(E) * E; np.rint(E) + E; np.sign(E) * E; np.ceil(E) - E;
    np.trunc(E) * E; np.fmax(E, E); np.fmin(E, E); np.clip(E, -P, P); np.radians(E);
    np.degrees(U) / 50; np.divide(E, P)"""
_SCALAR_FUNCTIONS = """math.erf(E); math.erfc(E); math.gamma(2 + U); math.lgamma(P);
    math.log(P, 1 + P); math.pow(P, U); math.remainder(E, P); math.hypot(E, E, P);
    math.ldexp(E, INT % 3); math.modf(E)[0]; math.frexp(P)[0]; divmod(E, P)[1];
    math.dist((E, P), (E, 0.0)); math.nextafter(E, 9.0); math.atan2(E, P); math.asin(U);
    kaio.math.rsqrt(P); kaio.math.exp10(U); kaio.math.fma(E, E, E); kaio.math.sincos(E)[0];
    kaio.math.sincos(E)[1]; U ** (INT % 4); int(E) * E; round(E) * E; math.floor(E) + E;
    math.exp(U); math.sin(E); math.sqrt(P); math.tanh(E); math.log(P); math.cos(E); sum([E, E, E]);
    np.array([E, E, E])[INT % 3]; math.sqrt(max(E, 0.0))"""
_FAST = """kaio.fast.exp(U); kaio.fast.log(P); kaio.fast.sin(U); kaio.fast.cos(U);
    kaio.fast.rsqrt(P); kaio.fast.sqrt(P); kaio.fast.divide(E, P); kaio.fast.exp2(U)"""
_NARROW = """real(half(U)); real(brain(E)); real(single(E)); real(half(half(U) * half(U)));
    real(brain(brain(E) - brain(E))); real(half(-abs(half(U))));
    real(single(single(E) / single(P)))"""
#: V stands for an array of three.
_OF_VECTORS = """V.sum(); V @ V; np.linalg.norm(V); V[INT % 3]; V.max(); V.min(); V.prod();
    V.mean(); V.var(); np.dot(V, V); np.sort(V)[1]; np.linalg.det(np.array([V, V, V]))"""
_VECTORS = """V + V; V * E; V * V; np.cross(V, V); V / P; np.tanh(V); V[::-1] - V; np.cumsum(V);
    np.outer(V, V) @ V; np.maximum(V, V); np.where(V > 0, V, E); np.roll(V, 1); abs(V);
    np.linalg.solve(np.outer(v, v) + np.eye(3), V); np.array([E, E, 1.0])"""
#: These are mostly arithmetic, which is quicker to compile than the functions of an f64.
_BOUNDS = (
    ["squashed(E)"] * 6 + ["{0} / (1 + {0} * {0})"] * 5 + ["0.9 * np.sin(E)", "0.9 * np.tanh(E)"]
)
PRELUDE = """def squashed(p):
    return p / (1 + abs(p))
def far(p):
    return np.sin(p - kaio.stop_gradient(p) + (p > 0) * 2.0**41)
def combined(p, q):
    return p + q + p * q
@dataclass
class Pair:
    p: float
    q: float"""


def split(*texts):
    return [each.strip() for text in texts for each in text.split(";")]


class Writer:
    def __init__(self, seed, real):
        self.random, self.real = random.Random(seed), real
        self.lines, self.depth, self.count = [], 0, 0
        #: What the code at this point can use: variables, other floats and integers, and helpers.
        self.floats, self.reads, self.integers, self.helpers = [], [], [], []
        self.has_vectors = self.has_local = self.has_state = False
        #: How many times this point may be run, and the statements that may leave it.
        self.trips, self.exits = 1, []
        self.extra_statements = []
        #: The type that decides the tolerance. An f64 program may round to narrower types.
        self.precision = "f32" if self.chance(0.1) else real

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *items):
        return self.random.choice(items)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def line(self, template, depth=2):
        self.lines.append("    " * self.depth + self.fill(template, depth))

    @contextlib.contextmanager
    def within(self, head=None, **changes):
        before = {name: getattr(self, name) for name in (*changes, "depth")}
        if head:
            self.line(head, 1)
        vars(self).update(changes, depth=self.depth + bool(head))
        yield
        vars(self).update(before)

    def fill(self, template, depth):
        makers = {"E": self.expression, "P": self.positive, "U": self.bounded, "V": self.vector}
        makers |= {"TEST": self.test, "INT": self.integer, "A": lambda _: self.pick(*self.floats)}
        return re.sub(r"\b([AEPUV]|TEST|INT)\b", lambda e: makers[e[0]](depth), template)

    def leaf(self):
        if self.reads and self.chance(0.4):
            return self.fill(self.pick(*self.reads), 0)
        return self.pick(*self.floats)

    def templates(self):
        groups = [_ARITHMETIC] * 6 + [UFUNCS] * 2 + [RARE_UFUNCS, _SCALAR_FUNCTIONS]
        groups += [_OF_VECTORS] * 3 * self.has_vectors + [_FAST] * (self.real == "f32")
        groups += [_NARROW] * 3 * (self.precision != self.real)
        return split(self.pick(*groups, *self.helpers * 2))

    def expression(self, depth):
        if depth <= 0 or self.chance(0.25):
            return self.leaf()
        return f"({self.fill(self.pick(*self.templates()), depth - 1)})"

    def positive(self, depth):
        return self.fill(self.pick("(0.6 + E ** 2)", "(abs(E) + 0.4)"), depth)

    def bounded(self, depth):
        return f"({self.fill(self.pick(*_BOUNDS).format(self.leaf()), depth)})"

    def vector(self, depth):
        if depth <= 0 or self.chance(0.4):
            return self.pick("v", "w")
        return f"({self.fill(self.pick(*split(_VECTORS)), depth - 1)})"

    def integer(self, depth):
        if self.chance(0.08):
            return f"int(abs({self.leaf()}) * 2.3)"
        a, b = (self.fill(self.pick(*self.integers[-4:], *self.integers), 0) for _ in range(2))
        return self.pick(a, a, a, f"({a} + {b})", f"({a} + 1)", f"(2 * {a})")

    def test(self, depth):
        tests = ["E > 0.1", "E < E", "A > -0.3", "abs(E) < 0.8", "INT % 2 == 0", "INT > 2"]
        tests += ["(A > 0.2 and E < 0.5)", "(INT % 3 == 1 or A < -0.4)"]
        return self.fill(self.pick(*tests, *["flag", "not flag"] * self.has_state), depth - 1)

    def assignment(self):
        a, b = self.random.sample(self.floats, 2)
        if self.trips > 12:  # these neither blow up nor forget the early trips
            texts = f"{a} += 0.05 * U", f"{a} *= 1 + 0.03 * U", f"{a} = 0.97 * {a} + 0.1 * U"
            self.line(self.pick(*texts, f"{a}, {b} = {b}, {a} - 0.02 * E"), 1)
        elif self.trips > 1:
            texts = f"{a} += E", f"{a} *= 1 + U", f"{a} = U + 0.5 * A", f"{a} /= P", f"{a} = E"
            self.line(
                self.pick(*texts, f"{a}, {b} = {b}, U", f"{a} = {b}", f"{a} = max({a}, E)"), 1
            )
        else:
            texts = f"{a} = E", f"{a} += E", f"{a} *= E", f"{a} -= E", f"{a}, {b} = E, {a}"
            self.line(self.pick(*texts * 2, f"{a} = 0.75", f"{a} = {b}"))

    def vector_assignment(self):
        texts = "v = np.tanh(V)", "w = 0.5 * w + 0.1 * V", "v[INT % 3] = U", "w[1] *= U"
        self.line(self.pick(*texts, "v, w = w, v", "v += 0.1 * np.sin(V)", "w[:2] = U"), 1)

    def local_assignment(self):
        texts = "own[INT % 4] = U", "own[INT % 4] += U", "own[INT % 4] *= 1 + 0.2 * U"
        self.line(self.pick(*texts, "own[2] = own[INT % 4] * U", "own[1] = 0.25"), 1)

    def state_assignment(self):
        """Change an integer, a boolean or a field."""
        texts = ["m += 1", "m += step", "m += n", "m = (3 * m + 1) % 7", "m = INT % 5"]
        texts += [
            "step += 1",
            "step = step % 3 + 1",
            "step = 1 + INT % 2",
            "m, step = step, m % 3 + 1",
        ]
        texts += [
            "flag = not flag",
            "flag = TEST",
            "pair.p, pair.q = pair.q, U",
            "pair = Pair(U, A)",
        ]
        self.line(self.pick(*texts), 1)

    def branch(self):
        heads = ["if TEST:", *["elif TEST:"] * self.chance(0.2), *["else:"] * self.chance(0.5)]
        for at, head in enumerate(heads):
            with self.within(head):
                self.statements(self.random.randint(1, 2))
                if self.exits and at == 0 and self.chance(0.2):
                    self.leave()

    def leave(self):
        for each in self.pick(*self.exits).split("\n"):
            self.line(each, 1)

    def jump(self):
        with self.within("if TEST:"):
            self.leave()

    def loop(self):
        j, n = self.name("j"), self.name("n")
        heads = [("range(n)", 5), ("range(INT % 4)", 3), ("range(2)", 2), ("kaio.range(3)", 3)]
        heads += [("range(n, 0, -1)", 5), ("range(INT % 2, n + 2, 2)", 4)]
        heads += [("range(0, n + 3, step)", 8), ("range(m % 3, 6, step)", 6)] * 2 * self.has_state
        heads += [("range(long)", 150)] * 3 * (self.trips == 1 and "long" in self.integers)
        rows = [each for each in ("x[i]", "own", "v.copy()") if self.can_iterate(each)]
        exits = [*self.exits[-1:], "break", "continue", "break"][::-1]
        (bounds, trips), counter, first = self.pick(*heads), [j], []
        head, reads = f"for {j} in {bounds}:", self.reads
        if self.chance(0.25):
            self.line(f"{n} = 0")
            limit, counter = self.pick("n", "INT % 5", *["long"] * (trips > 100)), [n]
            head = self.pick(
                f"while {n} < {limit}:", f"while {n} < {limit} and TEST:", "while True:"
            )
            first = [f"{n} += {self.pick('1', '1', '1 + INT % 2', *['step'] * self.has_state)}"]
            first += [f"if {n} > {limit}: break"] * ("True" in head)
        elif rows and self.chance(0.25):
            head, trips = f"for {j}, item{j} in enumerate({self.pick(*rows)}):", 5
            reads = [*reads, *[f"item{j}"] * 3]
        changes = {"trips": self.trips * trips, "integers": self.integers + counter, "reads": reads}
        with self.within(head, exits=exits, **changes):
            for each in first:
                self.line(each)
            self.statements(self.random.randint(1, 3))
            if self.chance(0.5):  # the gradient then needs each trip's state
                self.line("A += 0.2 * squashed(A * E)", 0)
            if self.has_state and self.chance(0.5):
                self.state_assignment()
        if self.chance(0.08):
            with self.within("else:"):
                self.assignment()

    def can_iterate(self, row):
        known = {"own": self.has_local, "v.copy()": self.has_vectors}
        return known.get(row, "x[i, 0]" in self.reads)

    def statements(self, count):
        kinds = [self.assignment] * 5 + self.extra_statements
        kinds += [self.vector_assignment] * 2 * self.has_vectors
        kinds += [self.state_assignment] * 2 * self.has_state
        kinds += [self.local_assignment] * 3 * self.has_local
        kinds += [self.jump] * (bool(self.exits) + (self.trips > 1 and bool(self.exits)))
        kinds += [self.branch] * 2 * (self.depth < 4)
        kinds += [self.loop] * (3 if self.trips == 1 else 1) * (self.depth < 4 and self.trips < 30)
        for _ in range(count):
            self.pick(*kinds)()

    def declare_more(self):
        """Perhaps give the function a thread's arrays, one in local memory, or other state."""
        if self.chance(0.4):
            self.line("m, step, flag, pair = INT % 3, 1, TEST, Pair(E, E)", 0)
            self.has_state, self.reads = True, [*self.reads, "pair.p", "pair.q", "(0.1 * (m % 9))"]
            self.integers = [*self.integers, "m", "step"]
        if self.chance(0.2):
            self.line("v, w = np.array([E, E, E]), np.array([A, E, 0.5])", 0)
            self.has_vectors = True
        if self.chance(0.25):
            self.line("own = kaio.local(real, 4)")
            self.line("own[0], own[1], own[2], own[3] = E, E, 1.0, E", 0)
            self.has_local, self.reads = (
                True,
                [*self.reads, "own[INT % 4]", "own[INT % 4]", "own[2]"],
            )

    def everything(self):
        """Return a template that depends on all the variables, so that little code is dead."""
        parts = [*self.floats, *["v @ w"] * self.has_vectors, *["own[INT % 4]"] * self.has_local]
        functions = split(UFUNCS, RARE_UFUNCS, _SCALAR_FUNCTIONS)
        parts += [f"({self.fill(self.pick(*functions), 0)})"]
        self.random.shuffle(parts)
        return parts[0] + "".join(self.pick(" + ", " - ", " * ") + each for each in parts[1:])

    def function(self, head, floats, integers, count, result="{}", has_more=True, reads=()):
        changes = {
            "floats": floats,
            "integers": integers,
            "reads": [*reads],
            "extra_statements": [],
        }
        changes |= {"has_vectors": False, "has_local": False, "has_state": False}
        with self.within(head, exits=["return " + result.format("E")], **changes):
            if has_more:
                self.declare_more()
            self.statements(count)
            self.line("return " + result.format(self.everything()), 1)

    def helper(self):
        name = self.name("helper")
        if self.chance(0.15):
            self.line(f"def {name}(p, q, n):\n    return np.floor(4 * p) / 4 * q")
            self.line(f"@kaio.derivative({name})\ndef _(p, q, n):\n    return q, p * n, None")
        else:
            self.function(f"def {name}(p, q, n):", ["p", "q"], ["n"], 1, has_more=self.chance(0.4))
        self.helpers = [*self.helpers, f"{name}(E, E, INT % 4)"]
