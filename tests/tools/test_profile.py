"""What `kaio.profile` counts. test_nsight.py holds the same launches to a GPU's counters."""

import math

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, f32, i32
from tests.tools.patterns import SIDE, launches

LAUNCHES = {name: (launcher, *arguments) for name, launcher, arguments in launches()}
WARPS = SIDE * SIDE // 32


@pytest.mark.parametrize(
    ("name", "store_sectors", "wavefronts", "conflicts"),
    [("naive", 32, 0, 0), ("tiled", 4, 33, 31), ("padded", 4, 2, 0)],
)
def test_three_transposes(name, store_sectors, wavefronts, conflicts):
    launcher, a, b, *rest = LAUNCHES[name]
    b = b.copy()
    profile = kaio.profile(launcher, a, b, *rest)
    assert (b == a.T).all()
    assert (profile.load_sectors, profile.store_sectors) == (4 * WARPS, store_sectors * WARPS)
    assert profile.load_bytes == profile.store_bytes == a.nbytes
    assert profile.sector_use == 8 / (4 + store_sectors)
    assert profile.shared_wavefronts == wavefronts * WARPS
    assert profile["b["].bank_conflicts == profile.load_conflicts == conflicts * WARPS


@pytest.mark.parametrize(
    ("name", "sectors", "wavefronts", "conflicts"),
    [
        ("one address x1", 1, 1, 0),
        ("shifted x1", 5, 1, 0),
        ("stride 2 x1", 8, 2, 1),
        ("stride 8 x1", 32, 8, 7),
        ("a few threads x1", 5, 3, 2),
        ("in order x2", 8, 2, 0),
        ("pairs x2", 4, 1, 0),
        ("halves alike x2", 4, 2, 0),
        ("in order x4", 16, 4, 0),
        ("alternate pairs x4", 8, 2, 0),
        ("stride 2 x4", 32, 8, 4),
    ],
)
def test_single_accesses(name, sectors, wavefronts, conflicts):
    line = kaio.profile(*LAUNCHES[name])["near, far"]
    assert (line.sectors, line.shared_wavefronts, line.bank_conflicts) == (
        sectors,
        wavefronts,
        conflicts,
    )


def halve(value):
    return value / 2


@kaio.kernel
def uneven(x: Array[f32], limit: i32 = 40):
    t = kaio.thread_idx.x
    if t >= limit:
        return
    for _ in range(t % 2 + 1):
        x[t] = halve(x[t])


def test_divergence_and_instructions():
    profile = kaio.profile(uneven[1, 96], np.ones(96, np.float32), limit=40)
    assert (profile["for _"].divergent_branches, profile.divergent_branches) == (2, 3)
    helper = profile["value / 2"]
    assert (helper.instructions, helper.thread_instructions, helper.active_threads) == (4, 60, 15)
    assert sum(line.instructions for line in profile.lines) == profile.instructions
    assert sum(each.instructions for each in profile.ptx_lines.values()) == profile.instructions
    assert profile[profile.lines[0].line] == helper
    assert profile.lines[1].text.startswith("def uneven")


def test_it_counts_the_code_that_a_gpu_would_run_over_many_waves():
    @kaio.kernel
    def scale(x: Array[f32]):
        x[kaio.global_idx.x] = math.sqrt(x[kaio.global_idx.x])

    x = kaio.Device("sim:sm_80").alloc_zeros(1 << 16, f32)
    for _ in range(3):  # so that the launcher has a wrapper, for code with checks
        scale[256, 256](x)
    profile = kaio.profile(scale[256, 256], x)
    assert profile.instructions == kaio.stats(scale, small=True).instructions * (1 << 16) // 32
    with pytest.raises(kaio.OutOfBoundsError, match="axis 0"):
        scale[257, 256](x)


def test_the_table():
    first, headings, *rows, total = repr(kaio.profile(*LAUNCHES["tiled"])).splitlines()
    assert first == "tiled, grid (8, 8, 1), block (32, 32, 1)"
    assert headings.split()[-3:] == ["wavefronts", "conflicts", "source"]
    assert any("65,536     63,488  b[left + y, top + x] = tile[x, y]" in row for row in rows)
    assert total.split()[-4:] == ["16,384", "100%", "67,584", "63,488"]


def test_ptx_from_elsewhere():
    text = """.version 8.0 .target sm_80 .address_size 64
    .entry k() { .reg .b32 %r; .shared .b32 s[64]; mov.u32 %r, %tid.x; shl.b32 %r, %r, 3;
    st.shared.u32 [%r], 0;
    red.shared.add.u32 [s], 1; }"""
    function = kaio.Device("sim", checks=False).load_ptx(text).function("k")
    profile = kaio.profile(function[1, 32])
    assert (profile["st.shared"].bank_conflicts, profile[4].bank_conflicts) == (1, 31)


def test_cuda_source_that_is_in_no_file():
    source = "__global__ void k(float* x) {\n  x[2 * threadIdx.x] = 1;\n}"
    function = kaio.Device("sim").load_cuda(source).function("k")
    profile = kaio.profile(function[1, 32], np.zeros(64, np.float32))
    assert profile["x[2 * threadIdx.x]"].sector_use == 0.5
    assert "threadIdx" in kaio.report(profile).html


def test_it_runs_on_the_simulator_that_has_the_buffers():
    @kaio.kernel
    def first(arrays):
        arrays[0][0] = 1

    buffer = kaio.Device("sim:sm_75").alloc_zeros(1, f32)
    assert ".target sm_75" in kaio.profile(first[1, 1], (buffer,)).ptx


def test_refusals():
    x = np.ones(96, np.float32)
    with pytest.raises(ArgumentError, match=r"kaio\.profile\(uneven\[grid, block\]"):
        kaio.profile(uneven, x)
    with pytest.raises(ArgumentError, match="grid is empty"):
        kaio.profile(uneven.over(0), x)
    with pytest.raises(ArgumentError, match=r"(?s)matches 'z\['.*halve"):
        kaio.profile(uneven[1, 32], x)["z["]


@pytest.mark.gpu
def test_an_array_on_a_gpu_is_refused(device):
    with pytest.raises(ArgumentError, match="'x' is on cuda"):
        kaio.profile(uneven[1, 32], device.alloc_zeros(32, f32))
