"""CUDA C++, compiled by NVRTC."""

import ctypes
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, CompileError, InvalidConfigError, PtxLoadError, f16, f32, i32
from kaio.runtime._backends._cuda import _bindings

pytest.importorskip("cuda.bindings.nvrtc")

STRUCTS = """
struct Span { float* data; int size; };
struct Job { char sign; Span span; double offset; short step; };
__global__ void run(Job job) {
    for (int i = 0; i < job.span.size; i += job.step)
        job.span.data[i] = job.sign * job.span.data[i] + job.offset;
}
struct Point { char tag; float x, y; };
__global__ void move(Point* points, Point by) {
    points[threadIdx.x].x += by.x * by.tag;
    points[threadIdx.x].y += by.y;
}
"""
POINT = np.dtype([("tag", "i1"), ("x", "f4"), ("y", "f4")], align=True)

HUNGRY = """
extern "C" __global__ void hungry(float* x, int rounds) {
    float v[120];
    #pragma unroll
    for (int i = 0; i < 120; i++) v[i] = x[i];
    for (int round = 0; round < rounds; round++) {
        #pragma unroll
        for (int i = 0; i < 120; i++) v[i] = v[i] * v[(i + 7) % 120] + 1;
    }
    #pragma unroll
    for (int i = 0; i < 120; i++) x[i] = v[i];
}
"""

RANKS = """
extern "C" __global__ void %s ranks(int* out) {
    int rank, size;
    asm("mov.u32 %%0, %%cluster_ctarank;" : "=r"(rank));
    asm("mov.u32 %%0, %%cluster_nctarank;" : "=r"(size));
    out[blockIdx.x] = 100 * size + rank;
}
"""


class Span(NamedTuple):
    data: object
    size: np.int32


@dataclasses.dataclass
class Job:
    sign: np.int8
    span: Span
    offset: np.float64
    step: np.int16


class Point(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_int8), ("x", ctypes.c_float), ("y", ctypes.c_float))


def test_cudas_headers_and_cs(device):
    source = """
        #include <cuda_fp16.h>
        #include <cuda_bf16.h>
        #include <cuda/std/type_traits>
        #include <cstdint>
        #include <float.h>
        #include <stdio.h>
        #include <cmath>
        static_assert(cuda::std::is_same<std::int32_t, int>::value, "");
        __global__ void halve(__half* x, __half by, float* most) {
            x[threadIdx.x] = __float2half(std::fabs(__half2float(x[threadIdx.x] * by)));
            most[threadIdx.x] = FLT_MAX;
        }
    """
    x, most = device.alloc_from([-1, 3], f16), np.zeros(2, np.float32)
    device.load_cuda(source).function("halve")[1, 2](x, np.float16(0.5), most)
    assert (x.to_host().tolist(), most[0]) == ([0.5, 1.5], np.finfo(np.float32).max)


def test_it_is_compiled_for_the_devices_own_architecture(device):
    source, out = "__global__ void arch(int* out) { *out = __CUDA_ARCH__; }", np.zeros(1, np.int32)
    for target, expected in [(None, 10 * device.info().target.sm), ("sm_75", 750)]:
        device.load_cuda(source, target=target).function("arch")[1, 1](out)
        assert out[0] == expected


def test_own_headers_in_any_folder_and_encoding(device, tmp_path):
    home, library = tmp_path / "Zoë", tmp_path / "bibliothèque"
    (home / "sub").mkdir(parents=True)
    library.mkdir()
    main = '#include "sub/größe.h"\n#include <lib.h>\n__global__ void k(int* x) { *x = A + B + C; }'
    (home / "main.cu").write_text(main, encoding="utf-8")
    (home / "sub/größe.h").write_text('#pragma once\n#include "../a.h"\n', encoding="utf-16")
    (home / "a.h").write_text('#pragma once\n#include "sub/größe.h"\n#define A 1', "utf-8-sig")
    (library / "lib.h").write_bytes(b"// \xe9\r\n#define B \\\r\n 20\r\n")
    module = device.load_file(home / "main.cu", include_dirs=[library], flags=["-DC=300"])
    module.function("k")[1, 1](x := np.zeros(1, np.int32))
    assert x[0] == 321


def test_names_as_cpp_writes_them(device):
    source = """
        namespace lib {
        __device__ int base = 40;
        __global__ void one(int* x) { *x = base + 1; }
        }
        template <class T, int N> __global__ void fill(T* x) { *x = N; }
        __global__ void twin(int* x) {}
        __global__ void twin(float* x) {}
    """
    module = device.load_cuda(source, instantiate=["fill<int, 7>", "fill<float, 8>"])
    x, y = device.alloc_zeros(2, i32), device.alloc_zeros(1, f32)
    module.function("lib::one")[1, 1](x)
    module.function("fill<int, 7>")[1, 1](x[1:])
    module.function("fill<float, 8>")[1, 1](y)
    assert (x.to_host().tolist(), y.to_host().tolist()) == ([41, 7], [8])
    assert module.get_global("lib::base", i32).to_host().tolist() == [40]
    with pytest.raises(PtxLoadError, match=r"several functions 'twin'.*_Z4twinPi"):
        module.function("twin")
    with pytest.raises(PtxLoadError, match=r"no function 'one'.*fill<int, 7>.*lib::one"):
        module.function("one")


def test_errors_and_warnings_name_their_line(device):
    with pytest.raises(CompileError, match=r'source\.cu\(2\).*"nothing" is undefined'):
        device.load_cuda("\n__global__ void k(int* x) { *x = nothing; }")
    with pytest.raises(CompileError, match=r"(?s)vector.*include_dirs"):
        device.load_cuda("#include <vector>")
    with pytest.raises(CompileError, match="frobnicate"):
        device.load_cuda("__global__ void k() {}", flags=["--frobnicate"])
    assert (
        '"idle" was declared but never' in device.load_cuda("__global__ void k() {int idle;}").log
    )


def test_without_nvrtc_the_error_gives_the_install_line(device, monkeypatch):
    def missing():
        raise RuntimeError("no such library")

    monkeypatch.setattr(_bindings, "nvrtc", missing)
    with pytest.raises(CompileError, match=r'pip install "kaio-ptx\[cu13\]"'):
        device.load_cuda("__global__ void k() {}")


@pytest.mark.parametrize("where", ["host", "device"])
def test_a_struct_that_holds_an_array(device, where):
    run, data = device.load_cuda(STRUCTS).function("run")[1, 1], np.ones(4, np.float32)
    array = data if where == "host" else device.alloc_from(data)
    run(Job(np.int8(-1), Span(array, np.int32(4)), np.float64(0.5), np.int16(2)))
    run((np.int8(2), (array, np.int32(2)), np.float64(0), np.int16(1)))
    assert (data if where == "host" else array.to_host()).tolist() == [-1, 2, -0.5, 1]


def test_a_struct_by_value_in_every_spelling(device):
    move, points = device.load_cuda(STRUCTS).function("move")[1, 2], np.zeros(2, POINT)
    record = np.array((2, 1, 10), POINT)
    fields = np.int8(2), np.float32(1), np.float32(10)
    for by in [record, record[()], record.tobytes(), Point(2, 1, 10), fields] * 2:
        move(points, by)
    assert points.tolist() == [(0, 20, 100)] * 2


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ((2, 1.0, 10.0), r"np\.int32"),
        ((np.int8(2), np.float32(1)), "12 bytes long, but this tuple has 8 bytes"),
        (np.zeros((), [("tag", "i1"), ("x", "f4"), ("y", "f4")]), "align=True"),
        (np.zeros((), POINT.newbyteorder()), "byte-swapped"),
        (np.zeros(1, POINT), "one element is a struct"),
        ([np.int8(2), np.float32(1), np.float32(10)], "a tuple or a dataclass"),
        (3, "Python int"),
    ],
)
def test_a_struct_is_checked(device, by, message):
    move, points = device.load_cuda(STRUCTS).function("move")[1, 1], np.zeros(1, POINT)
    move(points, Point())
    with pytest.raises(ArgumentError, match=f"'param_1.*{message}"):
        move(points, by)


def test_what_a_function_reports(device):
    source = """
        extern __shared__ int more[];
        __global__ void __launch_bounds__(128) k(int* x, int last) {
            __shared__ int some[100];
            some[threadIdx.x] = more[last - threadIdx.x] = threadIdx.x;
            __syncthreads();
            x[threadIdx.x] = some[3 - threadIdx.x] + 10 * more[last - 1];
        }
    """
    k, info, x = device.load_cuda(source).function("k"), device.info(), np.zeros(4, np.int32)
    assert (k.max_threads, k.shared_mem) == (128, 400)
    assert k.registers > 0 if str(device).startswith("cuda") else k.registers == 0
    k.set_max_dynamic_shared(65536)
    k.configure(1, 4, shared_bytes=65536)(x, 65536 // 4 - 1)
    assert x.tolist() == [13, 12, 11, 10]
    with pytest.raises(InvalidConfigError, match=f"allows {info.max_shared}"):
        k.set_max_dynamic_shared(info.max_shared)
    assert k.occupancy().threads == 128
    assert k.occupancy().fraction == 1
    crowded = k.occupancy(64, shared_bytes=info.max_shared * 2 // 3)
    assert crowded == (64, 1, info.multiprocessors, 64 / info.threads_per_multiprocessor)
    with pytest.raises(InvalidConfigError, match="at most 128"):
        k.occupancy(256)


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["cuda", "ptx"])
def test_registers_limit_the_block_unless_they_are_capped(device, route):
    from kaio.runtime._backends._backend import JitOptions
    from kaio.runtime._formats._nvrtc import CudaSource, compile_cuda

    load, code = device.load_cuda, HUNGRY
    if route == "ptx":
        code = compile_cuda(CudaSource(HUNGRY), device.info().target, False, JitOptions()).ptx
        load = device.load_ptx
    module, x = load(code, max_registers=128), device.alloc_zeros(120, f32)
    hungry = module.function("hungry")
    assert (hungry.registers, hungry.max_threads) == (128, 512)
    assert "128 registers" in module.log
    with pytest.raises(InvalidConfigError, match=r"128 registers.*at most 512 threads"):
        hungry[1, 1024](x, 0)
    capped = load(code, max_registers=32).function("hungry")
    capped[1, 1024](x, 0)
    assert (capped.registers, x.to_host().any()) == (32, False)


def test_clusters(either):
    if either.info().target.sm < 90:
        pytest.skip("needs sm_90")
    module = either.load_ptx(cluster_ptx(""))
    ranks, out = module.function("ranks"), either.alloc_zeros(16, i32)
    for size in (2, 2, 4, 16):
        ranks.configure(16, 1, cluster=size)(out)
        assert out.to_host().tolist() == [100 * size + block % size for block in range(16)]
    with pytest.raises(InvalidConfigError, match="multiple of the cluster"):
        ranks.configure(3, 1, cluster=2)(out)
    with pytest.raises(InvalidConfigError, match="at most 16"):
        ranks.configure(32, 1, cluster=(32, 1))(out)


def cluster_ptx(attribute):
    from kaio.runtime._backends._backend import JitOptions
    from kaio.runtime._formats._nvrtc import CudaSource, compile_cuda

    source = CudaSource(RANKS % attribute)
    return compile_cuda(source, kaio.ir.Target("sm_90"), False, JitOptions()).ptx


def test_a_cluster_that_the_code_declares(device):
    ranks = device.load_cuda(RANKS % "__cluster_dims__(2, 1, 1)").function("ranks")
    out = device.alloc_zeros(4, i32)
    for _ in range(2):
        ranks[4, 1](out)
    assert out.to_host().tolist() == [200, 201, 200, 201]
    with pytest.raises(InvalidConfigError, match=r"compiled for the cluster \(2, 1, 1\)"):
        ranks.configure(4, 1, cluster=4)(out)
    with pytest.raises(InvalidConfigError, match="multiple"):
        ranks[3, 1](out)


def test_clusters_need_sm_90():
    k = kaio.Device("sim:sm_80").load_cuda("__global__ void k() {}").function("k")
    with pytest.raises(InvalidConfigError, match="sm_90 or later"):
        k.configure(2, 1, cluster=2)()


@pytest.mark.gpu
def test_cooperative_groups_across_a_grid_and_a_cluster(device):
    source = """
        #include <cooperative_groups.h>
        namespace cg = cooperative_groups;
        __global__ void by_grid(int* x) {
            int value = x[(blockIdx.x + 1) % gridDim.x];
            cg::this_grid().sync();
            x[blockIdx.x] = value;
        }
        __global__ void by_cluster(int* x) {
            __shared__ int mine;
            auto cluster = cg::this_cluster();
            mine = x[blockIdx.x];
            cluster.sync();
            x[blockIdx.x] = *cluster.map_shared_rank(&mine, cluster.block_rank() ^ 1);
            cluster.sync();
        }
    """
    module, x = device.load_cuda(source), device.alloc_from([0, 1, 2, 3], i32)
    module.function("by_grid").configure(4, 1, cooperative=True)(x)
    module.function("by_cluster").configure(4, 1, cluster=2)(x)
    assert x.to_host().tolist() == [2, 1, 0, 3]
