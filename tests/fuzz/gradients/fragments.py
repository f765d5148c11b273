"""Writes code that computes with fragments."""

import math

from tests.fuzz.gradients.writer import RARE_UFUNCS, UFUNCS, Writer, split

_ARITHMETIC = "E + E; E - E; E * E; E * E + E; E / P; -E; E ** 2; 0.5 * E; abs(E); E * U"
_SIZES = 1, 2, 3, 5, 8, 8, 12, 16, 16, 33


class FragmentWriter(Writer):
    """An expression has the current `shape`. All shapes are made of a few sizes."""

    def __init__(self, seed, real, team):
        super().__init__(seed, real)
        self.team, self.shapes, self.shape, self.precision = team, {}, None, real
        self.sizes = [self.pick(*_SIZES[2:]), self.pick(*_SIZES[:-1]), self.pick(*_SIZES[:-1])]
        #: The shapes of the arguments, and those of them that hold 16-bit floats.
        self.inputs, self.outputs, self.narrow = {"x": (3, 4)}, {}, []
        self.integers = ["n"]

    def new_shape(self):
        shape = tuple(self.random.sample(self.sizes, self.pick(1, 2, 2, 2, 2, 3)))
        return shape if math.prod(shape) <= 300 else self.new_shape()

    def place(self, rank):
        starts = ["0"] * 6 + ["1", "-1", "me", "n - 2", *self.integers[1:] * 3]
        return "".join(f"{self.pick(*starts)}, " for _ in range(rank))

    def load(self, shape, is_narrow=False):
        known = [k for k, e in self.inputs.items() if len(e) == len(shape) and k not in self.narrow]
        if is_narrow or not known or self.chance(0.5):
            self.inputs[name := self.name("x")] = [
                e + self.pick(0, 0, 0, 2, -(e > 2)) for e in shape
            ]
            self.narrow += [name] * is_narrow
        else:
            name = self.pick(*known) + self.pick("", "", ".T", "[::-1]")
        fill = self.pick(0, 0, 0.5)
        return f"{self.team}.load({name}, ({self.place(len(shape))}), {shape}, fill={fill})"

    def of_shape(self, shape):
        found = [name for name, each in self.shapes.items() if each == shape]
        found += [f"{k}.T" for k, e in self.shapes.items() if e[::-1] == shape and len(e) == 2]
        return self.pick(*found[-3:]) if found and self.chance(0.9) else self.load(shape)

    def leaf(self):
        return self.of_shape(self.shape)

    def shaped(self, shape, template="E", depth=1):
        with self.within(shape=shape):
            return self.fill(template, depth)

    def test(self, depth):
        position = f"{self.team}.arange({self.shape[-1]}) % 3 < n"
        return self.fill(self.pick("E > 0.1", "E < E", position), depth - 1)

    def templates(self):
        shape, rank = self.shape, len(self.shape)
        axis = self.random.randrange(rank)
        size, lead = shape[axis], ":, " * axis
        if self.chance(0.55):
            return split(self.pick(_ARITHMETIC, _ARITHMETIC, UFUNCS, UFUNCS, RARE_UFUNCS))
        kind = self.pick("reduction", "reduction", "scan", "move", "broadcast", "other")
        if kind == "reduction":
            names = "sum", "sum", "max", "min", "mean", "var"
            texts = [f"E * E.{name}({axis}, keepdims=True)" for name in names]
            texts += [f"E / P.sum({axis}, keepdims=True)", "E - E.max()", "E * E.mean()"]
            texts += [f"E + (1 + 0.2 * U).prod({axis}, keepdims=True)"]
            return [*texts, f"E * (0.2 * U).reduce(combined, {axis}, keepdims=True)"]
        if kind == "scan":
            texts = [f"E.cumsum({axis})", f"(1 + 0.2 * U).cumprod({axis})"]
            return [*texts, f"(0.2 * U).scan(combined, {axis})"]
        if kind == "move":
            texts = [f"E[{lead}::-1]", f"np.roll(E, {self.pick('n', 1, -2)}, {axis})"]
            texts += [f"E.T.reshape({shape})", f"np.concatenate([E, E], {axis})[{lead}::2]"]
            places = f"{self.team}.arange({size})[{'None, ' * axis}:{', None' * (rank - axis - 1)}]"
            texts += [f"np.take_along_axis(E, {places} * n % {size}, {axis})"]
            return [*texts, f"E * E[{lead}n % {size}, None]"]
        if kind == "broadcast":
            other = self.pick(shape[axis:], (*shape[:axis], 1, *shape[axis + 1 :]))
            return [
                f"E {self.pick('*', '+')} {self.shaped(other, depth=0)}",
                "E * x[n % 3, me % 4]",
            ]
        rows = f"{self.team}.load(k, (me,), ({shape[-1]},))"
        gather = f"{self.team}.gather(x, ({rows} % 3, n % 4), mask={rows} > 0, fill=0.5)"
        return [f"E * {gather}", *(f"E.map({e.partition('(')[0]}, E, n)" for e in self.helpers)]

    def define(self, shape, text):
        self.line(f"{(name := self.name('f'))} = {text}")
        self.shapes = self.shapes | {name: shape}
        return name

    def known_shape(self):
        return self.pick(*[*self.shapes.values()][-3:])

    def arithmetic(self):
        shape = self.known_shape() if self.shapes and self.chance(0.85) else self.new_shape()
        self.define(shape, self.shaped(shape, depth=2))

    def reduction(self):
        shape = self.known_shape()
        if len(shape) > 1:
            axis, name = self.random.randrange(len(shape)), self.pick("sum", "max", "mean")
            self.define(shape[:axis] + shape[axis + 1 :], f"{self.shaped(shape)}.{name}({axis})")

    def product(self):
        shape = self.known_shape()
        (m, k), n = shape if len(shape) == 2 else self.sizes[:2], self.pick(*self.sizes[1:])
        if self.real == "f32" and self.chance(0.4):
            a, b = self.load((m, k), True), self.load((k, n), True)
        elif self.real == "f32" and self.chance(
            0.5
        ):  # now and then an element is rounded the other way
            a, b = (f"{self.shaped(e, 'U')}.astype(half)" for e in ((m, k), (k, n)))
            self.precision = "bf16"
        else:
            a, b = self.shaped((m, k)), self.shaped((k, n), depth=0)
        name = self.pick(*[each for each in self.shapes if self.shapes[each] == (m, n)], None)
        if name:
            self.line(self.pick(f"{name} += {a} @ {b}", f"{name} = kaio.dot({a}, {b}, {name})"))
        else:
            self.define((m, n), f"{a} @ {b}")

    def update(self, name=None):
        name = name or self.pick(*self.shapes)
        texts = "{0} += E", "{0} = 0.5 * {0} + U", "{0} *= 1 + U", "{0} = np.maximum({0}, E)"
        self.line(self.shaped(self.shapes[name], self.pick(*texts).format(name)))

    def control(self):
        j, name = self.name("j"), self.pick(*self.shapes)
        loops = "range(n)", "range(2)", "range(0, 2 * n, 2)", "kaio.range(n, stages=1)"
        head = self.pick(*(f"for {j} in {e}:" for e in loops), "if n > 2:", f"if {name}.max() > 1:")
        if self.chance(0.3):
            shape = self.known_shape()
            name = self.define(shape, f"{self.team}.full({shape}, {self.pick(0, 1)}, real)")
        with self.within(head, shapes=self.shapes, integers=self.integers + [j] * ("for" in head)):
            self.statements(self.random.randint(0, 2))
            if "for" in head and self.chance(0.15):
                self.line(f"if {name}.mean() > 0.8: {self.pick('break', 'continue')}")
            self.update(name)

    def product_loop(self):
        """The loads of such a loop are fetched some trips early."""
        m, k, n, j = self.pick(8, 16), self.pick(8, 16), self.pick(8, 16), self.name("j")
        left, right = self.name("x"), self.name("x")
        self.inputs |= {left: (m - 1, 2 * k), right: (2 * k + 3, n)}
        self.narrow += [left, right] * (self.real == "f32" and self.chance(0.7))
        name = self.define((m, n), f"{self.team}.full({(m, n)}, 0, real)")
        stages = self.pick(None, None, 2, 3)
        bounds = f"kaio.range(0, n * {k}, {k}, stages={stages})"
        a = f"{self.team}.load({left}, (0, {j}), {(m, k)})"
        if self.chance(0.5):  # this one stays in shared memory
            self.line(f"{(kept := self.name('kept'))} = {a.replace(j, self.pick(*self.integers))}")
            a = kept
        with self.within(f"for {j} in {bounds}:"):
            self.line(f"{name} += {a} @ {self.team}.load({right}, ({j}, 0), {(k, n)})")
            if self.chance(0.4):
                self.update(name)

    def store(self, name=None):
        name = name or self.pick(*self.shapes)
        shape, out = self.shapes[name], self.name("out")
        self.outputs[out] = [e + self.pick(0, 0, 1, -(e > 2)) for e in shape]
        options = self.shaped(shape, self.pick("", "", "", ", mask=TEST"))
        if self.chance(0.15):
            self.outputs[out] = [4]
            places = f"{self.team}.load(k, (0,), ({shape[-1]},)) % 4"
            self.line(f"{name}.scatter({out}, ({places},){options}, reduce='add')")
        elif self.chance(0.25):
            self.line(f"{name}.store({out}, ({self.place(len(shape))}){options}, reduce='add')")
        else:
            self.outputs[out].insert(0, None)  # a part for each team
            for each in [name, *[self.shaped(shape)] * self.chance(0.15)]:
                self.line(f"{each}.store({out}[me], ({self.place(len(shape))}){options})")

    def statements(self, count):
        kinds = [self.arithmetic] * 2 + [self.product] * 2 + [self.reduction, self.update]
        kinds += (
            [self.store]
            + [self.product_loop] * (self.depth < 3)
            + [self.control] * (3, 3, 1, 0)[self.depth]
        )
        for _ in range(count):
            self.pick(*kinds)()
