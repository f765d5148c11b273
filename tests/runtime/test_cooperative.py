"""The hidden word of a kernel with a grid barrier."""

import inspect

import attrs
import numpy as np
import pytest

import kaio
from kaio._types._signature import ArraySpec, Signature
from kaio.parse import parse_ptx

# Each block waits for all the others, and records the count that it saw.
MEET = """\
.version 7.0
.target sm_70
.address_size 64

.visible .entry meet(.param .u64 out, .param .u64 size, .param .u64 word)
{
    .reg .pred %early;
    .reg .b32 %count, %goal, %blocks, %block;
    .reg .b64 %out, %word;
    ld.param.u64 %out, [out];
    ld.param.u64 %word, [word];
    mov.u32 %blocks, %nctaid.x;
    atom.global.add.u32 %count, [%word], 1;
    div.u32 %goal, %count, %blocks;
    mad.lo.u32 %goal, %goal, %blocks, %blocks;
wait:
    ld.volatile.global.u32 %count, [%word];
    setp.lt.u32 %early, %count, %goal;
    @%early bra wait;
    mov.u32 %block, %ctaid.x;
    mad.wide.u32 %out, %block, 4, %out;
    st.global.u32 [%out], %count;
    ret;
}
"""


def test_the_word_starts_as_zero_and_the_grid_must_be_resident(device, monkeypatch):
    monkeypatch.setattr("kaio.runtime._launch._executable._barrier_words", {})
    interface = Signature(
        python=inspect.signature(lambda out: None),
        arguments=(("out", ArraySpec(kaio.u32, 1, aligned=False)),),
        written=frozenset({"out"}),
        read_only=frozenset(),
        reserved_shared=0,
        sites=(),
        cooperative=True,
    )
    module = parse_ptx(MEET)
    module = attrs.evolve(module, kernels=[attrs.evolve(module.kernels[0], interface=interface)])
    meet, out = device.load_module(module).function("meet"), device.alloc_zeros(8, np.uint32)
    for expected in (8, 16):
        meet[8, 1](out)
        assert out.to_host().tolist() == [expected] * 8
    with pytest.raises(kaio.InvalidConfigError, match="all its blocks at once"):
        meet[10**6, 1](out)
