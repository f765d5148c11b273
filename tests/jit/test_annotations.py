"""What each annotation accepts, and what a kernel is compiled for."""

from __future__ import annotations

import dataclasses
import math
import re
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, Array2D, CompileError, Const, f16, f32, f64, i8, i32, i64
from kaio._types._dtypes import SCALAR_TYPES
from kaio._types._signature import ArraySpec, leaves

T = TypeVar("T")


def make_put(dtype):
    @kaio.kernel
    def put(out: Array[dtype], value: dtype):
        out[0] = value

    return put


@kaio.kernel
def scale(factor: T, x: Array[T], y: Array[T]):
    y[0] = factor * x[0]


@kaio.kernel
def anything(x, y=0):
    pass


class Line(NamedTuple):
    slope: f32
    offsets: Array[f32]


@dataclasses.dataclass
class Job:
    line: Line
    steps: Const[int]
    label: str
    out: Array[f32]


@kaio.kernel
def run_job(job: Job, extra: tuple[i32, f32]):
    for i in range(job.steps):
        job.out[i] = job.line.slope * extra[0] + job.line.offsets[i] + extra[1] * len(job.label)


def compiled_for(specialised):
    arguments = specialised.ir().kernels[0].interface.arguments
    return [spec for name, root in arguments for _, spec in leaves(name, root)]


@pytest.mark.parametrize("dtype", SCALAR_TYPES, ids=str)
def test_scalars_arrive_exactly_on_first_and_repeated_calls(device, dtype):
    if dtype.is_float:
        values = [0.1, -0.0, 1 + 2**-8 + 2**-40, 3, True, np.float32(0.3), np.int16(-7), dtype(2)]
        values += [2**60 + 2**36 + 1, math.inf] if dtype.bits >= 32 else []
    else:
        values = [dtype.min, dtype.max, True, np.uint8(1), np.True_, dtype(dtype.max)]
    put, out = make_put(dtype), device.alloc_zeros(1, dtype)
    for value in values * 2:
        put[1, 1](out, value)
        assert out.to_host().tobytes() == dtype(value).tobytes(), value


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        (i8, 127, 128),
        (i32, 1, 1.0),
        (i32, np.int64(1), np.int64(2**31)),
        (kaio.u64, 0, -1),
        (i64, 0, 10**5000),
        (kaio.boolean, 1, 2),
        (f16, 1.0, 1e5),
        (kaio.bf16, 1.0, 1e39),
        (f32, 1, 10**39),
        (f32, 1.0, 1j),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_scalar_that_does_not_fit(device, dtype, good, bad):
    launcher, out = make_put(dtype)[1, 1], device.alloc_zeros(1, dtype)
    launcher(out, good)
    with pytest.raises(ArgumentError, match="'value'"):
        launcher(out, bad)


def test_a_type_variable_is_decided_by_the_arrays():
    for dtype in (np.float64, np.float16):
        y = np.zeros(1, dtype)
        scale[1, 1](0.1, np.ones(1, dtype), y)
        assert y[0] == dtype(0.1)
    with pytest.raises(ArgumentError, match=r"'y'.*f32.*'x'.*f64"):
        scale[1, 1](1, np.ones(1), np.ones(1, np.float32))
    with pytest.raises(ArgumentError, match="'factor' must be i32"):
        scale[1, 1](0.5, np.ones(1, np.int32), np.ones(1, np.int32))


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (1, True, [i64, kaio.boolean]),
        (1.0, np.float64(1), [f64, f64]),
        (np.int8(1), np.float16(1), [i8, f16]),
        (np.ones(1), 1.0, [f64, f64]),
        ((1.0, (np.ones(1, np.float32), "name")), None, [f64, f32]),
    ],
)
def test_the_types_of_unannotated_arguments(x, y, expected):
    assert [spec.dtype for spec in compiled_for(anything.specialize(x=x, y=y))] == expected


@pytest.mark.parametrize("value", [[1], {}, 1j, np.complex64(1), np.ones(1, complex), 2**63])
def test_what_no_parameter_accepts(value):
    with pytest.raises(ArgumentError, match="'x'"):
        anything[1, 1](value)


def test_the_default_float():
    def third(out, one):
        out[0] = one / 3

    out = np.zeros(1)
    kaio.kernel(third)[1, 1](out, 1)
    assert out[0] == 1 / 3
    kaio.kernel(default_float=f32)(third)[1, 1](out, 1)
    assert out[0] == float(np.float32(1 / 3))

    @kaio.kernel
    def mixed(a: f64, b: float):
        pass

    assert [spec.dtype for spec in compiled_for(mixed)] == [f64, f64]
    with pytest.raises(ArgumentError, match="f32 or f64"):
        kaio.kernel(default_float=i32)


def test_constants_are_told_apart_by_type_and_bits(device):
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), "1", f32, None, 2]
    names = [repr(value) for value in values]

    @kaio.kernel
    def which(out: Array[i32], value: Const[object]):
        out[0] = names.index(repr(value))

    out = device.alloc_zeros(1, i32)
    for index, value in [*enumerate(values)] * 2:
        which[1, 1](out, value)
        assert out.to_host()[0] == index
    with pytest.raises(ArgumentError, match=r"'value'.*hashable"):
        which[1, 1](out, [1])


def test_structures(device):
    offsets, out = device.alloc_from([10, 20, 30], f32), device.alloc_zeros(3, f32)
    job = Job(Line(2, offsets), 2, "ab", out)
    run_job[1, 1](job, (3, 0.5))
    assert out.to_host().tolist() == [17, 27, 0]
    job.line = Line(1, offsets)
    run_job[1, 1](job, (1, 0.0))
    assert out.to_host().tolist() == [11, 21, 0]
    job.steps, job.label = 3, "abc"
    run_job[1, 1](job, (1, 1.0))
    assert out.to_host().tolist() == [14, 24, 34]
    for arguments, message in [
        ((job, (1.0, 1.0)), r"'extra\[0\]' must be i32"),
        ((job, (1,)), "'extra' must have 2 items"),
        ((job.line, (1, 1.0)), "'job' must be a Job"),
        ((dataclasses.replace(job, line=Line(1, np.ones(3))), (1, 1.0)), "'job.line.offsets'"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            run_job[1, 1](*arguments)


def test_a_local_class_sees_the_factorys_names():
    def make(dtype):
        class Box(NamedTuple):
            value: dtype

        @kaio.kernel
        def unbox(box: Box):
            pass

        return unbox

    assert [spec.dtype for spec in compiled_for(make(i8))] == [i8]


def test_annotations_that_mean_nothing_to_a_kernel():
    def text(x: str): ...
    def vague(x: Array[float]): ...
    def missing(x: Missing): ...  # noqa: F821
    def variadic(*x): ...

    for function in (text, vague, missing, variadic):
        with pytest.raises(CompileError, match=r"test_annotations.py:\d+: parameter 'x'"):
            kaio.kernel(function)[1, 1](1)
    with pytest.raises(CompileError, match="block=256"):
        kaio.kernel(256)


def test_specialize_takes_types_and_examples():
    assert scale.specialize(y=f16).ptx() == scale.specialize(factor=f16).ptx()
    assert scale.specialize(y=f16).ptx() == scale.specialize(x=np.ones(4, np.float16)).ptx()
    assert compiled_for(scale.specialize(x=np.ones(4)[::2]))[1][:3] == (f64, 1, "strided")
    array, scalar = compiled_for(anything.specialize(x=Array2D[i8], y=f64))
    assert (type(array), array[:3], scalar.dtype) == (ArraySpec, (i8, 2, "contiguous"), f64)
    with pytest.raises(CompileError, match=r"scale\.specialize\(factor="):
        scale.ptx()
    with pytest.raises(CompileError, match=r"'job\.steps'"):
        run_job.ptx()
    with pytest.raises(ArgumentError, match="no parameter 'z'"):
        scale.specialize(z=f32)


def test_ptx_has_the_documented_parameters_and_no_paths():
    text = scale.specialize(x=np.ones(4, np.float32)[::2]).ptx("sm_90")
    assert re.findall(r"\.param \.\D(\d+)", text) == ["32", *["64"] * 3, *["64"] * 2]
    assert ".target sm_90\n" in text
    assert ".loc" not in text
    assert Path(__file__).name not in text
    assert "// y[0] = factor * x[0]" in scale.specialize(x=f32).ptx(annotate=True)


def test_a_loaded_kernel_holds_constants_to_their_compiled_values(device):
    @kaio.kernel
    def put(out: Array[i32], value: Const[int] = 5):
        out[0] = value

    out, launcher = np.zeros(1, np.int32), device.load_module(put.ir("sm_70")).function("put")[1, 1]
    launcher(out)
    assert out[0] == 5
    with pytest.raises(ArgumentError, match=r"'value' is 6, but put was compiled for 5"):
        launcher(out, 6)
