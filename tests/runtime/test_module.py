import inspect

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, InvalidConfigError, PtxLoadError
from kaio.parse import parse_ptx

SCALE = """\
.version 7.0
.target sm_70
.address_size 64

.visible .entry scale(.param .f32 factor, .param .u64 data, .param .u32 bias)
{
    .reg .b32 %r<2>;
    .reg .f32 %f<3>;
    .reg .b64 %rd<1>;
    ld.param.f32 %f0, [factor];
    ld.param.u64 %rd0, [data];
    ld.param.u32 %r1, [bias];
    mov.u32 %r0, %tid.x;
    mad.wide.u32 %rd0, %r0, 4, %rd0;
    ld.global.f32 %f1, [%rd0];
    cvt.rn.f32.s32 %f2, %r1;
    fma.rn.f32 %f1, %f1, %f0, %f2;
    st.global.f32 [%rd0], %f1;
    ret;
}
"""

LAST_SHARED_WORD = """\
.version 7.0
.target sm_70
.address_size 64
.extern .shared .align 4 .b8 dynamic[];

.visible .entry last(.param .u64 out, .param .u32 nbytes)
{
    .reg .b32 %r<3>;
    .reg .b64 %rd<1>;
    .shared .align 4 .b8 fixed[16];
    ld.param.u64 %rd0, [out];
    ld.param.u32 %r0, [nbytes];
    mov.u32 %r1, dynamic;
    add.u32 %r1, %r1, %r0;
    st.volatile.shared.u32 [%r1+-4], %r0;
    ld.volatile.shared.u32 %r2, [%r1+-4];
    st.volatile.shared.u32 [fixed], %r2;
    ld.volatile.shared.u32 %r2, [fixed];
    st.global.u32 [%rd0], %r2;
    ret;
}
"""


@pytest.fixture
def scale(device):
    return device.load_ptx(SCALE).function("scale")


def test_foreign_code_takes_buffers_host_arrays_and_python_numbers(device, scale):
    host = np.arange(4, dtype=np.float32)
    buffer = device.alloc_from(host)
    scale[1, 4](2, host, -1)
    scale.configure(grid=1, block=3)(np.float32(0.5), bias=np.int32(1), data=buffer[1:])
    assert host.tolist() == [-1, 1, 3, 5]
    assert buffer.to_host().tolist() == [0, 1.5, 2, 2.5]
    assert list(inspect.signature(scale[1, 1]).parameters) == ["factor", "data", "bias"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x: (2.0, x), "missing 1 required"),
        (lambda x: (x, x, 0), "'factor'.*pointer"),
        (lambda x: (2.0, x[::2], 0), "'data'.*contiguous"),
        (lambda x: (2.0, x.to_host()[::-1], 0), "'data'.*contiguous"),
        (lambda x: (2.0, x, 1.0), "'bias'.*float"),
        (lambda x: (2.0, x, 2**32), "'bias'.*range"),
        (lambda x: (2.0, x, np.int64(1)), "'bias'.*8 bytes"),
        (lambda x: (2.0, x, np.float32(1)), "'bias'.*f32"),
        (lambda x: (np.int32(2), x, 0), "'factor'.*i32"),
        (lambda x: (2.0, kaio.Device("sim:sm_75").alloc_from(x), 0), "'data'.*device"),
    ],
)
def test_foreign_arguments_are_checked(device, scale, arguments, message):
    buffer = device.alloc_from(np.ones(4, np.float32))
    with pytest.raises(ArgumentError, match=message):
        scale[1, 2](*arguments(buffer))
    assert buffer.to_host().tolist() == [1, 1, 1, 1]


def test_foreign_writes_to_a_read_only_array_are_not_dropped_silently(scale):
    data = np.ones(2, np.float32)
    data.flags.writeable = False
    scale[1, 2](1.0, data, 0)
    with pytest.raises(ArgumentError, match=r"'data' is read-only"):
        scale[1, 2](2.0, data, 0)


def test_large_shared_memory_is_opted_into_up_to_the_limit(device):
    last, out = device.load_ptx(LAST_SHARED_WORD).function("last"), np.zeros(1, np.uint32)
    limit = device.info().max_shared
    for nbytes in (49152, limit - 16, 64):
        last.configure(grid=1, block=1, shared_bytes=nbytes)(out, nbytes)
        assert out[0] == nbytes
    with pytest.raises(InvalidConfigError, match=f"{limit + 16} bytes.*{limit}"):
        last.configure(grid=1, block=1, shared_bytes=limit)(out, limit)


@pytest.mark.parametrize(("directive", "message"), [("maxntid", "at most 32"), ("reqntid", "32")])
def test_a_declared_block_is_enforced(device, directive, message):
    module = device.load_ptx(SCALE.replace("bias)\n", f"bias)\n.{directive} 32\n"))
    with pytest.raises(InvalidConfigError, match=message):
        module.function("scale")[1, 64](1.0, np.ones(64, np.float32), 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SCALE.replace("fma.rn", "frobnicate"), r"line 17|:17"),
        (SCALE.replace("%f0, %f2;", "%f0, %rd0;"), r"line 17|:17"),
        (SCALE[:-40], "line"),
        (SCALE.replace("ret;", "\0"), "NUL in line 19"),
        (SCALE.replace("7.0", "8.7").replace("sm_70", "sm_101a"), "load"),
        ("", "empty"),
        ("hello", None),
    ],
    ids=["opcode", "operand", "truncated", "nul", "target", "empty", "garbage"],
)
def test_broken_ptx(device, text, message):
    with pytest.raises(PtxLoadError, match=message) as caught:
        device.load_ptx(text)
    assert caught.value.log


def test_load_module_validates_first(device):
    text = SCALE.replace("ret;", "redux.sync.add.u32 %r0, %r0, 1;")
    with pytest.raises(kaio.ValidationError, match=r"requires sm_80\+, target is sm_70"):
        device.load_module(parse_ptx(text))
    data = np.ones(1, np.float32)
    device.load_module(parse_ptx(SCALE)).function("scale")[1, 1](3.0, data, 0)
    assert data[0] == 3


def test_an_unknown_function_lists_the_names(device):
    with pytest.raises(PtxLoadError, match=r"'sclae'.*scale"):
        device.load_ptx(SCALE).function("sclae")


def test_closing(device, scale):
    with device.load_ptx(SCALE) as module:
        launcher = module.function("scale")[1, 1]
    module.close()
    data = np.ones(1, np.float32)
    with pytest.raises(PtxLoadError, match="closed"):
        launcher(2.0, data, 0)
    with pytest.raises(PtxLoadError, match="closed"):
        module.function("scale")
    scale[1, 1](2.0, data, 0)  # another module of the same text
    assert data[0] == 2


def test_ptx_need_not_end_in_a_newline(gpu):
    data = np.ones(4, np.float32)
    gpu.load_ptx(SCALE.rstrip()).function("scale")[1, 4](2.0, data, 1)
    assert data.tolist() == [3, 3, 3, 3]
