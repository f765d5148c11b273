"""PTX with instructions that kaio does not know runs on a GPU, and is refused elsewhere."""

import numpy as np
import pytest

import kaio

A, B, SUMS = (", ".join(f"%{name}{n}" for n in range(8)) for name in "rsf")
PTX = f""".version 8.0 .target sm_80 .address_size 64
.entry square(.param .u64 a, .param .u64 d) {{
    .reg .b64 %a, %d; .reg .b32 %r<8>, %s<8>; .reg .f32 %f<8>;
    ld.param.u64 %a, [a]; ld.param.u64 %d, [d];
    wmma.load.a.sync.aligned.row.m16n16k16.f16 {{{A}}}, [%a];
    wmma.load.b.sync.aligned.row.m16n16k16.f16 {{{B}}}, [%a];
    wmma.load.c.sync.aligned.row.m16n16k16.f32 {{{SUMS}}}, [%d];
    wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32 {{{SUMS}}}, {{{A}}},
        {{{B}}}, {{{SUMS}}};
    wmma.store.d.sync.aligned.row.m16n16k16.f32 [%d], {{{SUMS}}};
}}
.global .texref picture;
.global .surfref canvas;
.entry paint(.param .u64 out) {{
    .reg .b64 %out; .reg .b32 %r<4>; ld.param.u64 %out, [out]; mov.u32 %r0, 0;
    tex.1d.v4.s32.s32 {{%r0, %r1, %r2, %r3}}, [picture, {{%r0}}];
    sust.b.1d.b32.trap [canvas, {{%r1}}], {{%r0}}; st.global.u32 [%out], %r0;
}}"""


@pytest.mark.gpu
def test_a_gpu_loads_textures_and_runs_wmma(device):
    a = (np.arange(256).reshape(16, 16) % 7).astype(np.float16)
    d, module = device.alloc_zeros((16, 16), np.float32), device.load_ptx(PTX)
    module.function("square")[1, 32](device.alloc_from(a), d)
    assert (d.to_host() == a.astype(np.float32) @ a).all()
    assert module.function("paint").registers > 0


@pytest.mark.sim
def test_the_simulator_says_that_they_are_not_supported(device):
    with pytest.raises(kaio.PtxLoadError, match=r"(?s):5\b.*wmma.*not supported"):
        device.load_ptx(PTX)
