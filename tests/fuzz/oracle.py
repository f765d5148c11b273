"""Runs a program in CPython, one thread at a time, with none of kaio's code.

Python runs all control flow, calls and containers, and computes its own numbers, which include
`int(v)` of a narrow integer that grows. NumPy computes typed ones. Only what neither can express is
modelled: the float type of a typed operation, fused products and conversions.
"""

import ast
import math
import operator
from fractions import Fraction
from functools import cache, partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests.fuzz.records import Box, Pair
from tests.fuzz.sorts import FLOATS, NARROW, NUMPY, widest_float
from tests.fuzz.spelling import mark_of

OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
}
_NUMBERS = int, float, np.generic
_FLOAT_NAMES = {NUMPY[name].type: name for name in FLOATS}
_NARROW = {NUMPY[name].type for name in NARROW}
_GROWING = "Add", "Sub", "Mult", "Pow", "LShift"
#: The low bits of these operators' results depend only on the low bits of their operands.
_WRAPPING = ast.Add, ast.Sub, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift


class Unspecified(Exception):
    """This thread does something to which a kernel gives no meaning, or not Python's."""


def _nearest(exact: Fraction, dtype: np.dtype) -> np.floating:
    """Round once, to the nearest even."""
    info, size = ml_dtypes.finfo(dtype), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(size / unit) * unit
    magnitude = math.inf if rounded > float(info.max) else float(rounded)
    return dtype.type(-magnitude if exact < 0 else magnitude)


def _python(value):
    return value.item() if isinstance(value, np.generic) else value


def _promised(value):
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise Unspecified("a Python integer outgrew 64 bits")
    return value


def _each(convert, value):
    """Convert a number, or all the numbers in a sequence."""
    is_sequence = isinstance(value, list | tuple | np.ndarray)
    return [_each(convert, item) for item in value] if is_sequence else convert(value)


def converted(value, dtype: np.dtype) -> np.generic:
    if not isinstance(value, _NUMBERS):
        raise TypeError(f"{value!r} is no number")
    value = _python(value)
    if dtype.kind == "b":
        return np.bool_(value)
    if dtype.type in _FLOAT_NAMES:
        is_long = isinstance(value, int) and abs(value) > 2**53
        if is_long or (dtype == NUMPY["bf16"] and value and math.isfinite(value)):
            return _nearest(Fraction(value), dtype)
        with np.errstate(over="ignore"):
            return dtype.type(float(value))
    bits = 8 * dtype.itemsize
    lo = -(1 << bits - 1) if dtype.kind == "i" else 0
    if isinstance(value, float):
        return dtype.type(int(min(max(value, lo), lo + (1 << bits) - 1)) if value == value else 0)
    return dtype.type((value - lo) % (1 << bits) + lo)


def _to_integer(rounding, value):
    if not isinstance(value, np.generic):
        if not math.isfinite(value):
            raise Unspecified("Python can't make an integer of it")
        return _promised(rounding(value))
    number = value.item()
    whole = rounding(number) if math.isfinite(number) else number
    if type(value) in _FLOAT_NAMES:
        return converted(float(whole), NUMPY["i64"])
    return value if type(value) is np.uint64 else np.int64(whole)


def _to_float(default: np.dtype, value):
    if not isinstance(value, np.generic):
        return float(value)
    name = _FLOAT_NAMES.get(type(value))
    return converted(value, NUMPY[widest_float({name, "f32"})] if name else default)


def _negative(value):
    return -(int(value) if type(value) in _NARROW else value)


def _absolute(value):
    return _promised(abs(int(value) if type(value) in (np.int8, np.int16) else value))


def _are_narrow(name: str, a, b) -> bool:
    """Whether an operator takes its operands as `int(a)` and `int(b)`."""
    kinds = {type(a), type(b)} - {int, bool, np.bool_}
    is_signed = not kinds.isdisjoint((np.int8, np.int16))
    return (
        bool(kinds)
        and kinds <= _NARROW
        and (name in _GROWING or (name == "FloorDiv" and is_signed))
    )


def _is_too_long(dtype: np.dtype, *operands) -> bool:
    """Whether an f16 meets a type of integers that it can't hold, and so goes by way of f32."""
    whole = (each for each in operands if isinstance(each, np.integer))
    return dtype == NUMPY["f16"] and any(np.iinfo(each).max > 65504 for each in whole)


class _Array(np.ndarray):
    def __setitem__(self, key, value):
        super().__setitem__(key, _each(partial(converted, dtype=self.dtype), value))

    def load(self, index, count):
        return tuple(self[int(index) + at] for at in range(count))

    def store(self, index, values):
        for at, value in enumerate(values):
            self[int(index) + at] = value


class _Product(tuple):
    """Two floats of one type, whose product is not rounded yet."""


class _Arithmetic:
    def __init__(self, default_float: np.dtype, fma: bool) -> None:
        self._default_float, self._fma = default_float, fma

    def _float_type(self, name: str, *operands) -> np.dtype | None:
        typed = {type(each) for each in operands if isinstance(each, np.generic)}
        if floats := {_FLOAT_NAMES[kind] for kind in typed & _FLOAT_NAMES.keys()}:
            return NUMPY[widest_float(floats)]
        if typed and (name == "Div" or float in map(type, operands)):
            return self._default_float
        return None

    def __call__(self, name: str, a, b, is_term: bool = False):
        if not {float, _Product, *_FLOAT_NAMES}.isdisjoint((type(a), type(b))):
            a, b = _promised(a), _promised(b)
        if _Product in (type(a), type(b)):
            return self._fused(name, a, b)
        if dtype := self._float_type(name, a, b):
            if _is_too_long(dtype, a, b):
                single = NUMPY["f32"]
                return converted(OPERATORS[name](converted(a, single), converted(b, single)), dtype)
            is_wide_float = type(a) in (np.float32, np.float64)
            a, b = converted(a, dtype), converted(b, dtype)
            if is_term and self._fma and name == "Mult":
                return _Product((a, b))
            if is_term and self._fma and is_wide_float:
                return _Product((a, a))
        elif name in ("Div", "FloorDiv", "Mod") and b == 0:
            raise Unspecified("division by zero")
        elif _are_narrow(name, a, b):
            a, b = int(a), int(b)
        return OPERATORS[name](a, b)

    def _fused(self, name: str, left, right):
        on_left = type(left) is _Product
        (a, b), c = (left, right) if on_left else (right, left)
        c = c[0] * c[1] if type(c) is _Product else c
        dtype = self._float_type(name, a, c)
        if _is_too_long(dtype, c):
            return self(name, a * b, c) if on_left else self(name, c, a * b)
        a, b, c = float(a), float(b), float(converted(c, dtype))
        if name == "Sub":
            a, c = (a, -c) if on_left else (-a, c)
        if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
            return converted(a * b + c, dtype)
        if not math.isfinite(c):
            return dtype.type(c)
        return _nearest(Fraction(a) * Fraction(b) + Fraction(c), dtype)


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Operators(ast.NodeTransformer):
    """Sends each operator through `_Arithmetic`, in Python's order of evaluation."""

    def _unlimited(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression that may go beyond 64 bits, since only the low ones are used."""
        if isinstance(node, ast.BinOp):
            return self._operation(node.op, node.left, node.right)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return _call("_negative", self._unlimited(node.operand))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert):
            return ast.UnaryOp(node.op, self._unlimited(node.operand))
        return self.visit(node)

    def _operation(self, op: ast.operator, *operands: ast.expr) -> ast.Call:
        arguments = [ast.Constant(type(op).__name__)]
        is_mask = isinstance(op, ast.Mod) and ast.unparse(operands[1]) == "2 ** 64"
        rewrite = self._unlimited if is_mask or isinstance(op, _WRAPPING) else self.visit
        kinds = [type(each.op) if isinstance(each, ast.BinOp) else None for each in operands]
        for operand, kind in zip(operands, kinds, strict=True):
            is_square = kind is ast.Pow and ast.unparse(operand.right) == "2"
            is_fused = is_square and isinstance(op, ast.Add) and ast.Mult not in kinds
            arguments.append(rewrite(operand))
            if is_fused or (kind is ast.Mult and isinstance(op, ast.Add | ast.Sub)):
                arguments[-1].args.append(ast.Constant(True))
        return _call("_operate", *arguments)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _call("_promised", self._unlimited(node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.USub | ast.Invert):
            return _call("_promised", self._unlimited(node))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if mark_of(node) == "unsigned":
            return self._unlimited(node.args[0])
        if isinstance(node.func, ast.Attribute) and node.func.attr == "barrier":
            return ast.Yield()
        return self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        def held(name: str, value: ast.expr) -> ast.expr:
            setup.append(ast.Assign([ast.Name(name, ast.Store())], self.visit(value)))
            return ast.Name(name, ast.Load())

        setup, target = [], node.target
        if isinstance(target, ast.Name):
            place = partial(ast.Name, target.id)
        elif isinstance(target, ast.Attribute):
            place = partial(ast.Attribute, held("_holder", target.value), target.attr)
        else:
            place = partial(
                ast.Subscript, held("_holder", target.value), held("_key", target.slice)
            )
        value = _call("_promised", self._operation(node.op, place(ast.Load()), node.value))
        return [*setup, ast.Assign([place(ast.Store())], value)]

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.MatchValue:
        return node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)


def _names(default_float: np.dtype, fma: bool) -> dict:
    names = {name: partial(converted, dtype=dtype) for name, dtype in NUMPY.items()}
    marks = {name: partial(_each, convert) for name, convert in names.items()}
    return names | {
        "oracle": SimpleNamespace(**marks, python=partial(_each, _python)),
        "_operate": _Arithmetic(default_float, fma),
        "_promised": _promised,
        "_negative": _negative,
        "abs": _absolute,
        "sum": lambda items: _promised(sum(items)),
        "float": partial(_to_float, default_float),
        "int": partial(_to_integer, int),
        "round": partial(_to_integer, round),
        "math": SimpleNamespace(
            floor=partial(_to_integer, math.floor), ceil=partial(_to_integer, math.ceil)
        ),
        "Box": Box,
        "Pair": Pair,
    }


def _allocate(convert, shape) -> _Array:
    return np.zeros(shape, convert(0).dtype).view(_Array)


def run(source: str, arrays, floats, default_float: str, fma: bool):
    """Return the arrays as the threads leave them, and each thread's exception or None.

    A kernel with a barrier becomes a generator, and the threads take turns.
    """
    count, names = len(arrays[0]), _names(NUMPY[default_float], fma)
    names["kaio"] = kaio = SimpleNamespace(
        thread_idx=SimpleNamespace(x=None),
        block_dim=SimpleNamespace(x=np.int32(count)),
        range=range,
        local=_allocate,
        shared=cache(_allocate),
    )
    tree = ast.fix_missing_locations(_Operators().visit(ast.parse(source)))
    exec(compile(tree, "<oracle>", "exec"), names)
    results, errors = [array.copy() for array in arrays], [None] * count
    arguments = [result.view(_Array) for result in results] + [float(each) for each in floats]

    def thread():
        yield from names["kernel"](*arguments) or ()

    running = {position: thread() for position in range(count)}
    while running:
        for position in list(running):
            kaio.thread_idx.x = np.int32(position)
            try:
                with np.errstate(all="ignore"):
                    next(running[position])
                continue
            except StopIteration:
                pass
            except (IndexError, RuntimeError) as error:  # the latter stands for a StopIteration
                errors[position] = Unspecified(str(error))
            except Exception as error:
                errors[position] = error
            del running[position]
    return results, errors
