"""Runs a program in CPython, on arrays of the tape's numbers. Nothing here is kaio's."""

import ast
import functools
import itertools
import math
import operator
from dataclasses import dataclass
from inspect import isfunction
from types import SimpleNamespace

import numpy as np

from tests.fuzz.fragments import reference as boxes
from tests.fuzz.gradients.tape import FUNCTIONS, TAPE, Number, plain

_WARP = 32


def array(items):
    return np.array(items, object).view(Array)


def _each(function):
    def apply(*args):
        if not any(isinstance(each, np.ndarray) for each in args):
            return function(*args)
        return array(np.frompyfunc(function, len(args), 1)(*args))

    return apply


def _ordered(items):
    """Which of equal elements gets a gradient is not defined, so the coarse run takes another."""
    return sorted(items[:: -1 if TAPE.is_coarse else 1], key=plain)


def _along(function):
    def reduce(self, axis=None, keepdims=False):
        if axis is None:
            return function([*self.flat])
        lines = np.moveaxis(np.asarray(self), axis, -1)
        found = array([function([*each]) for each in lines.reshape(-1, lines.shape[-1])])
        found = found.reshape(lines.shape[:-1])
        return np.expand_dims(found, axis) if keepdims else found[()]

    return reduce


def _variance(items):
    mean = sum(items) / len(items)
    return sum((each - mean) ** 2 for each in items) / len(items)


def _best(sign, values):
    """Equal winners share the gradient evenly."""
    best = max(sign * plain(each) for each in values)
    winners = [each for each in values if sign * plain(each) == best]
    return sum(winners) / len(winners)


class Array(np.ndarray):
    """A thread's array, an array in memory, or a fragment."""

    def __array_wrap__(self, result, context=None, return_scalar=False):
        return result.view(Array) if result.ndim else result[()]

    def __array_function__(self, function, kinds, args, kwargs):
        result = super().__array_function__(function, kinds, args, kwargs)
        return result.view(Array) if type(result) is np.ndarray else result

    max = _along(lambda items: _best(1, items))
    min = _along(lambda items: _best(-1, items))
    mean = _along(lambda items: sum(items) / len(items))
    var = _along(_variance)
    std = _along(lambda items: _variance(items) ** 0.5)

    def astype(self, dtype, **options):
        return dtype(self) if isfunction(dtype) else super().astype(dtype, **options)

    def store(self, target, at, mask=True, reduce=None):
        boxes.Fragment.store(self, target, at, np.asarray(mask, bool), reduce)

    def scatter(self, target, indices, mask=True, reduce=None):
        boxes.Fragment.scatter(self, target, indices, np.asarray(mask, bool), reduce)

    def map(self, function, *others):
        return _each(function)(self, *others)

    def reduce(self, function, axis, keepdims):
        return _along(functools.partial(functools.reduce, function))(self, axis, keepdims)

    def scan(self, function, axis):
        return np.frompyfunc(function, 2, 1).accumulate(self, axis)


def _real(x):
    return x


def _determinant(m):
    if len(m) == 1:
        return m[0, 0]
    minors = (_determinant(np.delete(m[1:], at, 1)) for at in range(len(m)))
    return sum((-1) ** at * m[0, at] * minor for at, minor in enumerate(minors))


def _solve(m, v):
    """Cramer's rule."""
    columns = np.arange(len(m))
    tops = [_determinant(np.where(columns == at, v[:, None], m)) for at in columns]
    return array(tops) / _determinant(m)


def _vjp(function, *args):
    since = len(TAPE.numbers)
    fresh = _each(lambda x: Number(plain(x)))
    args = [fresh(e) if isinstance(e, Number | float | np.ndarray) else e for e in args]
    result = function(*args)

    def flat(item):
        return [x for e in (item if type(item) is tuple else [item]) for x in array(e).flat]

    def pull_back(cotangent):
        TAPE.pull_back(zip(flat(result), map(plain, flat(cotangent)), strict=True), since)
        return tuple(map(_each(lambda x: getattr(x, "gradient", None)), args))

    return result, pull_back


def _grad(function, wrt):
    wanted = operator.itemgetter(*np.atleast_1d(wrt))
    return lambda *args: wanted(_vjp(function, *args)[1](1.0))


def _derivative(function):
    def register(partials):
        # Callers have this function by name, which the program's globals can give to another.
        def supplied(*args):
            values = [*map(plain, args)]
            slopes = (plain(each) or 0 for each in partials(*values))
            return Number(plain(function(*values)), *zip(args, slopes, strict=True))

        function.__globals__[function.__name__] = supplied

    return register


def _add(target, index, value):
    target[index] += value


class _Module(SimpleNamespace):
    def __getattr__(self, name):
        return getattr(np, name)


_MATHS = SimpleNamespace(**{name: _each(each) for name, each in FUNCTIONS.items()})
_NUMPY = _Module(
    **vars(_MATHS),
    array=array,
    zeros=lambda shape, dtype: array(np.zeros(shape)),
    sort=lambda v: array(_ordered([*v])),
    linalg=SimpleNamespace(norm=lambda v: _MATHS.hypot(*v), det=_determinant, solve=_solve),
)
_TEAM = SimpleNamespace(
    load=lambda *args, **options: boxes.load(*args, **options).view(Array),
    gather=lambda *args, **options: boxes.gather(*args, **options).view(Array),
    full=lambda shape, value, dtype: array(np.full(shape, value, object)),
    arange=lambda size: np.arange(size).view(Array),
)


def _extreme(sign):
    return lambda values: [_best(sign, values)] * len(values)


def _shuffle(source):
    def shuffle(values, amounts):
        lanes = itertools.starmap(source, enumerate(amounts))
        return [values[e if 0 <= e < len(values) else own] for own, e in enumerate(lanes)]

    return shuffle


#: Each takes a list for each argument, with an item for each thread, and returns such a list.
_COLLECTIVES = {
    "sum": lambda values: [sum(values)] * len(values),
    "max": _extreme(1),
    "min": _extreme(-1),
    "cumsum": itertools.accumulate,
    "reduce": lambda values, functions: [functools.reduce(functions[0], values)] * len(values),
    "scan": lambda values, functions: itertools.accumulate(values, functions[0]),
    "any": lambda values: [any(values)] * len(values),
    "count": lambda values: [sum(map(bool, values))] * len(values),
    "shuffle": _shuffle(lambda lane, amount: amount),
    "shuffle_up": _shuffle(operator.sub),
    "shuffle_down": _shuffle(operator.add),
    "shuffle_xor": _shuffle(operator.xor),
    "barrier": lambda: itertools.repeat(None),
    "sync": lambda: itertools.repeat(None),
}


class _Pausing(ast.NodeTransformer):
    """Makes a thread a generator, which yields wherever it must wait for others."""

    def visit_Call(self, node):
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(ast.Name("block" | "warp" | "kaio" as team), name):
                if name in _COLLECTIVES:
                    call = ast.Constant((team, name, node.lineno, node.col_offset))
                    return ast.Yield(ast.Tuple([call, *node.args], ast.Load()))
        return node

    def visit_AugAssign(self, node):
        """`+=` makes a new fragment."""
        if getattr(node.target, "id", "").startswith("f"):
            old = ast.Name(node.target.id, ast.Load())
            return ast.Assign([node.target], ast.BinOp(old, node.op, node.value))
        return self.generic_visit(node)


def _run_block(start, count):
    """`start` makes a thread current, and the first time returns its generator, if it is one."""
    threads, waiting = {}, {}
    replies = dict.fromkeys(range(count))
    while replies:
        for at, reply in replies.items():
            waiting.pop(at, None)
            if thread := threads.setdefault(at, start(at, at not in threads)):
                try:
                    waiting[at] = thread.send(reply)
                except StopIteration:
                    continue
        warps = [[*each] for _, each in itertools.groupby(sorted(waiting), lambda e: e // _WARP)]
        ready = [each for each in warps if waiting[each[0]][0][0] == "warp"]
        replies = {}
        for group in ready or [sorted(waiting)] * bool(waiting):
            calls, *args = zip(*map(waiting.get, group), strict=True)
            ((_, name, *_),) = set(calls)
            replies |= zip(group, _COLLECTIVES[name](*args), strict=False)


def _launch(program, function, kaio, arguments):
    """A team's fragments are run once, and not for each of its threads."""
    count = {"fragments": program.block // program.team}.get(program.kind, program.block)
    for block in range(program.grid):
        memory, declared = [], []

        def shared(dtype, shape, memory=memory, declared=declared):
            declared.append(shape)
            if len(declared) > len(memory):
                memory.append(array(np.full(shape, None)))
            return memory[len(declared) - 1]

        def start(at, is_new, block=block, declared=declared):
            kaio.thread_idx.y, kaio.thread_idx.x = divmod(at, count // program.height)
            kaio.block_idx.x, kaio.global_idx.x = block, block * count + at
            declared.clear()
            return function(**arguments) if is_new else None

        kaio.shared = shared
        _run_block(start, count)


def run(program, bits):
    """Return the outputs and the inputs' gradients by name, with results rounded to some bits."""
    TAPE.start(bits)
    kaio = SimpleNamespace(
        **{name: SimpleNamespace() for name in ("thread_idx", "block_idx", "global_idx")},
        math=_MATHS,
        fast=_MATHS,
        range=lambda *bounds, stages=None: range(*bounds),
        local=lambda dtype, shape: array(np.full(shape, None)),
        atomic=SimpleNamespace(add=_add),
        stop_gradient=_each(plain),
        dot=lambda a, b, sums: sums + a @ b,
        grad=_grad,
        vjp=_vjp,
        derivative=_derivative,
    )
    warp = SimpleNamespace(**vars(_TEAM), index=lambda: kaio.thread_idx.x)
    scope = {"kaio": kaio, "np": _NUMPY, "math": _MATHS, "block": _TEAM, "warp": warp}
    scope |= {name: getattr(_MATHS, name) for name in ("half", "brain", "single")}
    scope |= {"real": _real, "dataclass": dataclass, "__name__": __name__}
    tree = ast.fix_missing_locations(_Pausing().visit(ast.parse(program.source)))
    exec(compile(tree, "<reference>", "exec"), scope)
    numbers = _each(Number)
    floats = {k: numbers(e) for k, e in program.arguments.items() if k in program.dtypes}
    arguments = program.arguments | floats
    if program.kind == "elementwise":
        made = np.frompyfunc(scope["kernel"], len(arguments), 2)(*arguments.values())
        outputs = dict(zip(program.weights, made, strict=True))
    else:
        outputs = {name: array(np.zeros(e.shape)) for name, e in program.weights.items()}
        _launch(program, scope["kernel"], kaio, arguments | outputs)
    pairs = (zip(outputs[k].flat, e.flat, strict=True) for k, e in program.weights.items())
    TAPE.pull_back(itertools.chain(*pairs))
    found = {name: _each(plain)(each) for name, each in outputs.items()}
    for name in program.wanted:
        found[f"gradient of {name}"] = _each(operator.attrgetter("gradient"))(floats[name])
    found = {name: np.array(each, float) for name, each in found.items()}
    if not all(math.isfinite(each.sum()) for each in found.values()):
        raise OverflowError
    return found
