// Cooperative groups, and warp intrinsics.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include "corpus.cuh"
namespace cg = cooperative_groups;

template <int N> __device__ auto tile() { return cg::tiled_partition<N>(cg::this_thread_block()); }
KERNEL(tile_sum) { out[I] = cg::reduce(tile<8>(), in[I], cg::plus<int>()); }
KERNEL(tile_scan) { out[I] = cg::inclusive_scan(tile<32>(), in[I]); }

KERNEL(wide_tile_max) {
    __shared__ cg::block_tile_memory<BLOCK> memory;
    auto wide = cg::tiled_partition<64>(cg::this_thread_block(memory));
    out[I] = cg::reduce(wide, float(in[I]), cg::greater<float>());
}

KERNEL(labeled_sum) {
    out[I] = cg::reduce(cg::labeled_partition(tile<32>(), in[I] % 3), in[I], cg::plus<int>());
}

KERNEL(binary_rank) { out[I] = cg::binary_partition(tile<32>(), in[I] % 2).thread_rank(); }

__device__ int tickets;
KERNEL(coalesced_tickets) {
    if (in[I] % 2) {
        auto active = cg::coalesced_threads();
        int first = 0;
        if (active.thread_rank() == 0) first = atomicAdd(&tickets, active.size());
        out[active.shfl(first, 0) + active.thread_rank()] = 1;
    }
}

KERNEL(copy_together) {
    __shared__ alignas(16) int items[BLOCK];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, items, in + I - T, sizeof items);
    cg::wait(block);
    out[I] = items[BLOCK - 1 - T];
}

__device__ int exchange[SIZE];
KERNEL(grid_sync) {
    exchange[I] = in[I];
    cg::this_grid().sync();
    out[I] = exchange[SIZE - 1 - I];
}

KERNEL(votes) {
    int x = in[I], count = __syncthreads_count(x % 2);
    out[I] = 10000 * count + 100 * __popc(__ballot_sync(~0u, x > 500)) + __popc(__match_any_sync(~0u, x % 4));
}

// A GPU brings a warp together again after a loop and a branch, however they are laid out.
KERNEL(reconvergence) {
    int x = in[I];
    for (int n = 0; n < in[I] % 5; n++) {
        if (__builtin_expect(x % 7 == 0, 0)) x = int(sinf(x * 1e9f) * 0) + 1;
        else if (x % 11 == 0) break;
        x++;
    }
    out[I] = x < 0 ? 0 : __popc(__activemask());
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void __cluster_dims__(2) cluster_swap(const int* in, int* out) {
    __shared__ int items[BLOCK];
    auto cluster = cg::this_cluster();
    items[T] = in[I];
    cluster.sync();
    out[I] = cluster.map_shared_rank(items, cluster.block_rank() ^ 1)[T];
    cluster.sync();
}
#endif
