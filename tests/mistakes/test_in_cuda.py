"""What CUDA C++ compiles to is reported when it is wrong, and only then."""

import numpy as np
import pytest

import kaio

pytest.importorskip("cuda.bindings.nvrtc")
pytestmark = pytest.mark.sim

HEAD = """#define VOLATILE(x) (*(volatile int*)&(x))
extern "C" __global__ void k(int* zeros, int* out) {
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
"""


def run(device, body, grid=2, block=64):
    zeros, out = np.zeros((2, 1024), np.int32)
    device.load_cuda(f"{HEAD}{body}\n}}").function("k")[grid, block](zeros, out)
    return out


@pytest.mark.parametrize(
    ("type_", "use"),
    [
        ("float", "out[i] = next"),
        ("float", "((double*)out)[i] = next"),
        ("float", "((float*)out)[i] = __saturatef(next)"),
        ("int", "((float*)out)[i] = next"),
        ("int", "out[i] = 2 * next"),
        ("int", "out[i] = next > 0"),
        ("int", "out[i] = next + tile[t]"),
        ("short", "out[i] = next"),
        ("unsigned char", "out[i] = next"),
        ("int", 'asm("max.f16x2 %0, %1, %2;" : "=r"(out[i]) : "r"(next), "r"(0x3c003c00))'),
    ],
)
def test_what_is_made_from_unwritten_memory_is_unwritten(device, type_, use):
    body = f"""__shared__ {type_} tile[65]; tile[t] = zeros[t]; __syncthreads();
    auto next = *(volatile {type_}*)&tile[t + 1]; {use};"""
    with pytest.raises(kaio.UninitializedReadError, match=r"of tile\[64\].*thread \(63,"):
        run(device, body)


@pytest.mark.parametrize(
    "struct",
    [
        "S { double x; int y; }",
        "S { double x; char y; }",
        "S { char x; int y; }",
        "__align__(16) S { int x, y; }",
    ],
)
def test_padding_may_be_copied(device, struct):
    body = f"""struct {struct}; __shared__ S tile[64]; tile[t].x = t; tile[t].y = t;
    __syncthreads(); ((S*)out)[i] = tile[63 - t];"""
    run(device, body)


def test_padding_may_be_copied_where_other_threads_wrote_theirs(device):
    body = """struct S { double x; char y; }; __shared__ S tile[64]; tile[t].x = t; tile[t].y = t;
    if (t == 5) ((long long*)tile)[11] = zeros[0];
    __syncthreads(); ((S*)out)[i] = tile[63 - t];"""
    run(device, body)


def test_the_unwritten_end_of_an_array_is_not_taken_for_padding(device):
    body = """__shared__ int4 tile[64]; for (int n = t; n < 255; n += 64) ((int*)tile)[n] = n;
    __syncthreads(); ((int4*)out)[i] = tile[t];"""
    with pytest.raises(kaio.UninitializedReadError, match=r"tile\[255\]"):
        run(device, body)


def test_an_unwritten_read_is_remembered_through_many_that_are_dropped(device):
    body = """__shared__ int tile[3]; int kept = VOLATILE(tile[2]);
    for (int n = zeros[0]; n < 150; n++) VOLATILE(tile[n % 2]);
    if (i == 0) out[0] = kept;"""
    with pytest.raises(kaio.UninitializedReadError, match=r"tile\[2\]"):
        run(device, body, grid=8, block=1024)


def test_a_sum_over_a_warp_that_has_lost_lanes(device):
    body = """if (t >= 20) return; int sum = t;
    for (int d = 16; d; d /= 2) { int other = __shfl_down_sync(~0u, sum, d); GUARD sum += other; }
    if (i == 0) out[0] = sum;"""
    assert run(device, body.replace("GUARD", "if (t + d < 20)"))[0] == sum(range(20))
    with pytest.raises(kaio.UninitializedReadError, match="shuffle from a lane that has exited"):
        run(device, body.replace("GUARD", ""))


def test_a_warp_sync_orders_exited_lanes_whatever_other_warps_do(device):
    body = """__shared__ int tile[64]; tile[t] = 1; if (t == 3) return;
    __syncwarp(t < 32 ? ~0u : t < 48 ? 0xffff : 0xffff0000); out[i] = tile[t ^ 1];"""
    assert run(device, body).sum() == 126


def test_lanes_that_exit_while_the_others_wait_at_ldmatrix(device):
    body = """__shared__ int tile[64]; tile[t] = 0; __syncthreads();
    if (t % 32 < 16) asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
        : "=r"(out[i]) : "r"((int)__cvta_generic_to_shared(tile)));"""
    with pytest.raises(kaio.BarrierError, match="needs all 32 threads"):
        run(device, body)


@pytest.mark.parametrize("unrolled", [1, 40])
def test_every_thread_fills_the_same_table_and_reads_it(device, unrolled):
    body = f"""__shared__ __align__(16) int table[40];
    #pragma unroll {unrolled}
    for (int n = 0; n < 40; n++) table[n] = n;
    out[i] = table[t % 40];"""
    assert (run(device, body)[:64] == np.arange(64) % 40).all()


def test_stores_of_two_widths_race_only_where_they_differ(device):
    body = "if (i == 0) out[1] = 1; if (i == 40) *(int2*)out = make_int2(2 + zeros[0], VALUE);"
    assert run(device, body.replace("VALUE", "1"))[:2].tolist() == [2, 1]
    with pytest.raises(kaio.RaceError):
        run(device, body.replace("VALUE", "2"))


def test_a_barrier_does_not_move_a_fence_after_a_store(device):
    body = """if (blockIdx.x == 0) { STEPS __syncthreads(); if (t == 0) VOLATILE(zeros[0]) = 1; }
    else { while (!VOLATILE(zeros[0])); __threadfence(); out[i] = out[t]; }"""
    assert run(device, body.replace("STEPS", "out[t] = 1; __threadfence();"))[:128].all()
    with pytest.raises(kaio.RaceError):
        run(device, body.replace("STEPS", "__threadfence(); out[t] = 1;"))


@pytest.mark.parametrize("time_out", ["++turns > 100000000", "clock64() - start > 10000000000"])
def test_a_wait_for_later_waves_that_has_a_time_out(device, time_out):
    body = f"""if (t) return; long long start = clock64(), turns = 0; atomicAdd(out, 1);
    while (VOLATILE(out[0]) < gridDim.x) if ({time_out}) __trap();"""
    assert run(device, body, grid=40, block=1024)[0] == 40


def test_blocks_that_have_finished_make_room_while_others_wait(device):
    body = """if (t) return; atomicAdd(out, 1);
    while (blockIdx.x % 16 == 0 && VOLATILE(out[0]) < gridDim.x);"""
    assert run(device, body, grid=400, block=1024)[0] == 400
