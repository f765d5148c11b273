"""A kernel sees the current value of whatever it reads from outside, and compiles no more often."""

import collections
import contextlib
import dataclasses
import functools
import os
import sys
import types

import numpy as np
import pytest

import kaio
from kaio import Array, Const, f64

SCALE = 2


def result_of(kernel, *args):
    out = np.zeros(1)
    kernel[1, 1](out, *args)
    return out[0]


def reading(function):
    """Return a kernel that stores `function()`, and a list that grows whenever it compiles."""
    compiles = []

    @kaio.kernel
    def kernel(out: Array[f64]):
        compiles.append(1)
        out[0] = function()

    return kernel, compiles


def test_a_changed_global(monkeypatch):
    kernel, compiles = reading(lambda: SCALE)
    assert [result_of(kernel), result_of(kernel), len(compiles)] == [2, 2, 1]
    before = kernel.ptx()
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3)
    assert result_of(kernel) == 3 and kernel.ptx() != before


def test_a_closure_variable_is_compared_by_type_and_bits():
    kernel, compiles = reading(lambda: np.copysign(1, value) + isinstance(value, int))
    results = []
    for value in (0.0, float("0"), -0.0, 0):
        results.append(result_of(kernel))
    assert (results, len(compiles)) == ([1, 1, -1, 2], 3)


@dataclasses.dataclass
class Settings:
    scale: float = 1
    launches: int = 0
    inner: object = None
    shared = 5

    @property
    def doubled(self):
        return 2 * self.scale

    def method(self):
        return self.scale


def _replace_method(settings):
    type(settings).method = lambda self: 7


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda s: s.scale, lambda s: setattr(s, "scale", 7)),
        (lambda s: s.doubled, lambda s: setattr(s, "scale", 3.5)),
        (lambda s: getattr(s, "late", 0), lambda s: setattr(s, "late", 7)),
        (lambda s: s.shared, lambda s: setattr(type(s), "shared", 7)),
        (lambda s: type(s)().shared, lambda s: setattr(type(s), "shared", 7)),
        (lambda s: s.method(), _replace_method),
        (lambda s: type(s)().method(), _replace_method),
        (lambda s: dataclasses.replace(s).scale, lambda s: setattr(s, "scale", 7)),
        (lambda s: vars(s)["scale"], lambda s: setattr(s, "scale", 7)),
        (lambda s: s.inner["table"][0](), lambda s: s.inner["table"].insert(0, lambda: 7)),
        (lambda s: len(s.inner["table"]), lambda s: s.inner["table"].extend(range(6))),
        (lambda s: s.inner.get("new", 0), lambda s: s.inner.update(new=7)),
        (
            lambda s: sum(n.v for n in s.inner["items"]),
            lambda s: setattr(s.inner["items"][0], "v", 7),
        ),
        (lambda s: s.inner["module"].f(), lambda s: setattr(s.inner["module"], "f", lambda: 7)),
        (
            lambda s: s.inner["table"][0](),
            lambda s: setattr(s.inner["table"][0], "__defaults__", (7,)),
        ),
    ],
)
def test_what_was_read_through_a_captured_object(read, change):
    module = types.ModuleType("lib")
    module.f = lambda: 4
    inner = {"table": [lambda v=4: v], "items": (types.SimpleNamespace(v=1),), "module": module}
    settings = type("Fresh", (Settings,), {"__module__": __name__})(inner=inner)
    kernel, _ = reading(lambda: read(settings))
    assert result_of(kernel) == read(settings) != 7
    change(settings)
    assert result_of(kernel) == 7


def test_what_was_not_read_causes_no_compile():
    settings = Settings()
    kernel, compiles = reading(lambda: settings.doubled + settings.method())
    for _ in range(3):
        settings.launches += 1
        assert result_of(kernel) == 3
    assert len(compiles) == 1


def test_what_was_read_through_a_constant_argument():
    class Options:
        scale = 1

    @kaio.kernel
    def kernel(out: Array[f64], options: Const[Options]):
        out[0] = options.scale

    options = Options()
    assert result_of(kernel, options) == 1
    options.scale = 4
    assert result_of(kernel, options) == 4


def test_a_size_is_read_at_compile_time_not_at_decoration():
    size = 1
    kernel, _ = reading(lambda: len(kaio.local(f64, size)))
    size = 4
    assert result_of(kernel) == 4


def _scale(*_):
    return SCALE


def _rank(v):
    return abs(v - SCALE)


class Fallback:
    def __getattr__(self, name):
        return SCALE


class Factory:
    def __new__(cls):
        return SCALE


@contextlib.contextmanager
def _scaling():
    yield SCALE


def _through_a_context_manager():
    with _scaling() as scale:
        return scale


def _through_a_sort():
    items = [2, 7]
    items.sort(key=_rank)
    return items[0]


def _through_an_import():
    from tests.dsl.host.test_captures import SCALE

    return SCALE


@pytest.mark.parametrize(
    "read",
    [
        lambda: Fallback().anything,
        Factory,
        functools.partial(functools.singledispatch(_scale), 1),
        functools.partial(np.vectorize(_scale), 1),
        _through_a_context_manager,
        _through_a_sort,
        _through_an_import,
    ],
)
def test_a_global_that_was_read_indirectly(read, monkeypatch):
    kernel, compiles = reading(lambda: float(read()))
    assert [result_of(kernel), result_of(kernel), len(compiles)] == [2, 2, 1]
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 7)
    assert result_of(kernel) == 7


def _matched(settings):
    match settings:
        case Settings(scale=scale):
            return scale


@pytest.mark.parametrize("read", [_matched, lambda s: s == Settings(), lambda s: len(f"{s}")])
def test_a_field_that_was_read_indirectly(read):
    settings = Settings()
    kernel, _ = reading(lambda: read(settings))
    before = result_of(kernel)
    settings.scale = 70
    assert result_of(kernel) == read(settings) != before


@pytest.mark.parametrize("view", [types.MappingProxyType, collections.ChainMap])
def test_an_item_of_another_kind_of_mapping(view):
    items = {"scale": 1}
    mapping = view(items)
    kernel, _ = reading(lambda: mapping["scale"])
    assert result_of(kernel) == 1
    items["scale"] = 7
    assert result_of(kernel) == 7


def test_an_environment_variable(monkeypatch):
    kernel, _ = reading(lambda: int(os.environ.get("KERNEL_SCALE", "1")))
    assert result_of(kernel) == 1
    monkeypatch.setenv("KERNEL_SCALE", "7")
    assert result_of(kernel) == 7


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("__init__", lambda self: setattr(self, "v", 7)),
        ("__call__", lambda self: 7),
        ("inherited", lambda self: 7),
    ],
)
def test_a_replaced_special_or_inherited_method(name, method):
    class Base:
        def __init__(self):
            self.v = 1

        def __call__(self):
            return self.inherited()

        def inherited(self):
            return self.v

    class Derived(Base):
        def inherited(self):
            return super().inherited()

    kernel, _ = reading(lambda: Derived()())
    assert result_of(kernel) == 1
    setattr(Base, name, method)
    assert result_of(kernel) == 7


def test_a_mutable_dataclass_as_a_constant_is_keyed_by_its_bits():
    @dataclasses.dataclass(unsafe_hash=True)
    class Options:
        sign: float

    @kaio.kernel
    def kernel(out: Array[f64], options: Const[Options]):
        out[0] = np.copysign(1, options.sign)

    assert [result_of(kernel, Options(sign)) for sign in (0.0, -0.0)] == [1, -1]


def test_a_change_to_a_partials_keywords_is_seen():
    scaled = functools.partial(lambda v, by: v * by, by=2)

    @kaio.kernel
    def scale(x):
        x[0] = scaled(x[0])

    scale[1, 1](x := np.ones(1, np.int32))
    scaled.keywords["by"] = 7
    scale[1, 1](x)
    assert x[0] == 14
