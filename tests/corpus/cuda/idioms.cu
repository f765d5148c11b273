// Ways of writing kernels that are common in applications.
#include <cuda/ptx>
#include <cuda/std/array>
#include <cuda/std/complex>
#include <cuda/std/tuple>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include "corpus.cuh"

KERNEL(tree_sum) {
    __shared__ int items[BLOCK];
    items[T] = in[I];
    for (int half = BLOCK / 2; half >= 32; half /= 2) {
        __syncthreads();
        if (T < half) items[T] += items[T + half];
    }
    if (T >= 32) return;
    volatile int* last = items;
    for (int half = 16; half; half /= 2) {
        __syncwarp();
        int other = last[T + half];
        __syncwarp();
        last[T] += other;
    }
    if (T == 0) out[I] = last[0];
}

KERNEL(bitonic_sort) {
    __shared__ int items[BLOCK];
    items[T] = in[I];
    __syncthreads();
    for (int size = 2; size <= BLOCK; size *= 2)
        for (int step = size / 2; step; step /= 2) {
            if (int other = T ^ step; other > T) {
                int a = items[T], b = items[other];
                if ((a > b) == !(T & size)) items[T] = b, items[other] = a;
            }
            __syncthreads();
        }
    out[I] = items[T];
}

__device__ double product = 1;
__device__ unsigned arrived;
KERNEL(swap_loop) {
    auto word = (unsigned long long*)&product;
    unsigned long long seen = *word, assumed;
    if (T < 8) do {
        assumed = seen;
        seen = atomicCAS(word, assumed, __double_as_longlong(2 * __longlong_as_double(assumed)));
    } while (seen != assumed);
    __threadfence();
    if (atomicAdd(&arrived, 1) == SIZE - 1) out[0] = atomicAdd(&product, 0.0);
}

KERNEL(hash_set) {
    __shared__ int keys[2 * BLOCK], count;
    keys[T] = keys[T + BLOCK] = count = 0;
    __syncthreads();
    for (unsigned at = in[I] * 2654435761u;; at++) {
        int old = atomicCAS(keys + at % (2 * BLOCK), 0, in[I]);
        if (!old) atomicAdd(&count, 1);
        if (!old || old == in[I]) break;
    }
    __syncthreads();
    out[I] = count;
}

KERNEL(half_atomics) {
    __shared__ __half2 sums[2];
    if (T < 2) sums[T] = __float2half2_rn(0);
    __syncthreads();
    atomicAdd(&sums[0], __floats2half2_rn(1, in[I] % 2));
    atomicAdd(&sums[1].y, __float2half(2));
    __syncthreads();
    out[I] = int(sums[0].x) + int(sums[0].y) + int(sums[1].y);
}

// The last thread's shuffle gives back its own value, and the padding is never written.
struct Padded { char tag; int value; };
KERNEL(padded_copies) {
    __shared__ Padded items[BLOCK];
    Padded own;
    own.tag = 1, own.value = __shfl_down_sync(~0u, in[I], 1);
    items[T] = own;
    __syncthreads();
    Padded other = items[T ^ 1];
    out[I] = other.tag + other.value;
}

KERNEL(cached_vectors) {
    if (T >= BLOCK / 4) return;
    int4 v = __ldg((const int4*)in + blockIdx.x * (BLOCK / 4) + T);
    __stcs((int4*)out + blockIdx.x * (BLOCK / 4) + T, make_int4(v.w, v.z, v.y, v.x));
}

KERNEL(standard_library) {
    using namespace cuda::std;
    complex<float> z(in[I] / 128.0f, 1);
    array<float, 3> parts = {abs(z), exp(-z).real(), sqrt(z).imag()};
    auto [sum, scale] = make_tuple(0.0f, 1000);
    for (float part : parts) sum += part;
    out[I] = scale * sum;
}

KERNEL(carry_chain) {
    unsigned low = in[I] << 22, high;
    asm("{ .reg .pred p; .reg .u32 t; add.cc.u32 t, %1, %1; addc.u32 %0, 0, 0;\n"
        "setp.eq.u32 p, %0, 0; @p bra DONE; add.u32 %0, %0, 6; DONE: }" : "=r"(high) : "r"(low));
    out[I] = high;
}

KERNEL(named_barriers) {
    __shared__ int items[64];
    for (int turn = 0; turn < 2; turn++)
        if (T < 64) {
            if (turn) asm volatile("bar.sync 2, 128;" ::: "memory");
            items[T] = in[I + 64 * turn];
            asm volatile("bar.arrive 1, 128;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 128;" ::: "memory");
            out[I] += items[T - 64];
            if (!turn) asm volatile("bar.arrive 2, 128;" ::: "memory");
        }
}

KERNEL(pipeline_primitives) {
    __shared__ alignas(8) int items[2 * BLOCK];
    __pipeline_memcpy_async(items + 2 * T, in + 2 * T, 8, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    out[I] = items[SIZE - 1 - I];
}

__device__ int quicksort(int* items, int count) {
    if (count < 2) return 0;
    int pivot = items[count - 1], low = 0;
    for (int n = 0; n < count; n++)
        if (int item = items[n]; item < pivot || n == count - 1) items[n] = items[low], items[low++] = item;
    return 1 + quicksort(items, low - 1) + quicksort(items + low, count - low);
}
KERNEL(median) {
    int items[7];
    for (int n = 0; n < 7; n++) items[n] = in[(I + n) % SIZE];
    quicksort(items, 7);
    out[I] = items[3];
}

#if __CUDA_ARCH__ >= 900
KERNEL(bulk_store) {
    namespace ptx = cuda::ptx;
    __shared__ alignas(16) int items[BLOCK];
    items[BLOCK - 1 - T] = in[I];
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    if (T) return;
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + I, items, sizeof items);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
}
#endif
