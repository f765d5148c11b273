// libcu++'s atomics, barriers and pipelines, and hand-made synchronisation.
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>
#include "corpus.cuh"
#pragma nv_diag_suppress static_var_with_dynamic_init
using cuda::memory_order_acquire, cuda::memory_order_relaxed, cuda::memory_order_release;
constexpr auto in_block = cuda::thread_scope_block, in_device = cuda::thread_scope_device;

KERNEL(histogram) { cuda::atomic_ref<int, in_device>(out[in[I] % 8]).fetch_add(1, memory_order_relaxed); }

KERNEL(narrow_atomics) {
    __shared__ cuda::atomic<unsigned char, in_block> counts[4];
    if (T < 4) counts[T].store(0);
    __syncthreads();
    if (T < 16) counts[in[I] % 4]++;
    __syncthreads();
    out[I] = counts[T % 4].load();
}

KERNEL(float_maximum) {
    __shared__ float most;
    if (T == 0) most = 0;
    __syncthreads();
    cuda::atomic_ref<float, in_block>(most).fetch_max(in[I]);
    __syncthreads();
    out[I] = most;
}

__device__ cuda::atomic<int, in_device> ready;
__device__ int message;
KERNEL(message_passing) {
    if (I == SIZE - 1) {
        message = in[I];
        ready.store(1, memory_order_release);
        ready.notify_all();
    }
    if (T == 0) {
        ready.wait(0, memory_order_acquire);
        out[I] = message;
    }
}

__device__ cuda::binary_semaphore<in_device> lock(1);
KERNEL(semaphore) {
    if (T % 32 > 1) return;
    lock.acquire();
    out[0] += in[I];
    lock.release();
}

__device__ int mutex;
KERNEL(spin_lock) {
    if (T % 32 > 1) return;
    while (atomicCAS(&mutex, 0, 1)) {}
    __threadfence();
    out[0] += in[I];
    __threadfence();
    atomicExch(&mutex, 0);
}

__device__ unsigned finished;
__device__ int partial[2];
KERNEL(last_block) {
    __shared__ int sum;
    __shared__ bool is_last;
    if (T == 0) sum = 0;
    __syncthreads();
    atomicAdd(&sum, in[I]);
    __syncthreads();
    if (T == 0) {
        partial[blockIdx.x] = sum;
        __threadfence();
        is_last = atomicInc(&finished, 2) == 1;
    }
    __syncthreads();
    if (is_last && T == 0) out[0] = ((volatile int*)partial)[0] + ((volatile int*)partial)[1];
}

KERNEL(split_barrier) {
    __shared__ cuda::barrier<in_block> barrier;
    __shared__ int items[BLOCK];
    if (T == 0) init(&barrier, BLOCK);
    __syncthreads();
    int x = in[I];
    for (int turn = 0; turn < 3; turn++) {
        items[T] = x;
        barrier.wait(barrier.arrive());
        x = items[(T + 1) % BLOCK];
        barrier.arrive_and_wait();
    }
    out[I] = x;
}

__device__ cuda::latch<in_device> latch(SIZE);
__device__ int exchange[SIZE];
KERNEL(latched) {
    exchange[I] = in[I];
    latch.arrive_and_wait();
    out[I] = exchange[SIZE - 1 - I];
}

KERNEL(barrier_copy) {
    __shared__ cuda::barrier<in_block> barrier;
    __shared__ alignas(16) int items[BLOCK];
    if (T == 0) init(&barrier, BLOCK);
    __syncthreads();
    if (T == 0) cuda::memcpy_async(items, in + I, cuda::aligned_size_t<16>(sizeof items), barrier);
    barrier.arrive_and_wait();
    out[I] = items[BLOCK - 1 - T];
}

KERNEL(thread_pipeline) {
    __shared__ int stages[2][BLOCK];
    auto pipeline = cuda::make_pipeline();
    for (int stage = 0; stage < 2; stage++) {
        pipeline.producer_acquire();
        cuda::memcpy_async(&stages[stage][T], in + stage * BLOCK + T, sizeof(int), pipeline);
        pipeline.producer_commit();
    }
    for (int stage = 0; stage < 2; stage++) {
        pipeline.consumer_wait();
        out[I] += stages[stage][T];
        pipeline.consumer_release();
    }
}

struct Block {
    static constexpr auto thread_scope = in_block;
    __device__ void sync() const { __syncthreads(); }
    __device__ unsigned size() const { return BLOCK; }
    __device__ unsigned thread_rank() const { return T; }
};
KERNEL(block_pipeline) {
    __shared__ cuda::pipeline_shared_state<in_block, 2> state;
    __shared__ int stages[2][64];
    auto pipeline = cuda::make_pipeline(Block(), &state);
    for (int used = 0, fetched = 0; used < 4; used++) {
        for (; fetched < 4 && fetched < used + 2; fetched++) {
            pipeline.producer_acquire();
            cuda::memcpy_async(Block(), stages[fetched % 2], in + 64 * fetched, sizeof stages[0], pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        out[I] += stages[used % 2][63 - T % 64];
        pipeline.consumer_release();
    }
}
