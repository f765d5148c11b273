// CUB's collectives.
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include "corpus.cuh"
using namespace cub;

template <class Collective> __device__ Collective make() {
    __shared__ typename Collective::TempStorage storage;
    return Collective(storage);
}
struct Less { __device__ bool operator()(int a, int b) const { return a < b; } };
struct Differ { __device__ bool operator()(int a, int b) const { return a != b; } };

template <class Item, BlockReduceAlgorithm how> __device__ void sum(const int* in, int* out, int valid) {
    Item total = make<BlockReduce<Item, BLOCK, how>>().Sum(in[I], valid);
    if (T == 0) out[I] = total;
}
KERNEL(sum_by_warps) { sum<int, BLOCK_REDUCE_WARP_REDUCTIONS>(in, out, BLOCK); }
KERNEL(sum_by_raking) { sum<double, BLOCK_REDUCE_RAKING>(in, out, BLOCK); }
KERNEL(partial_sum_by_warps) { sum<float, BLOCK_REDUCE_WARP_REDUCTIONS>(in, out, 70); }
KERNEL(partial_sum_by_raking) { sum<long long, BLOCK_REDUCE_RAKING>(in, out, 70); }

KERNEL(scan_by_raking) { make<BlockScan<int, BLOCK>>().InclusiveSum(in[I], out[I]); }
KERNEL(scan_by_warps) { make<BlockScan<int, BLOCK, BLOCK_SCAN_WARP_SCANS>>().InclusiveSum(in[I], out[I]); }

KERNEL(odd_warp_sum) {
    __shared__ WarpReduce<int, 7>::TempStorage storage;
    if (T >= 7) return;
    int total = WarpReduce<int, 7>(storage).Sum(in[I]);
    if (T == 0) out[I] = total;
}

KERNEL(radix_sort) {
    int keys[2];
    make<BlockLoad<int, BLOCK, 2, BLOCK_LOAD_WARP_TRANSPOSE>>().Load(in, keys);
    make<BlockRadixSort<int, BLOCK, 2>>().Sort(keys, 0, 10);
    if (blockIdx.x == 0) make<BlockStore<int, BLOCK, 2, BLOCK_STORE_TRANSPOSE>>().Store(out, keys);
}

KERNEL(radix_sort_pairs) {
    float keys[1] = {float(in[I])};
    int values[1] = {T};
    make<BlockRadixSort<float, BLOCK, 1, int>>().SortDescending(keys, values);
    out[I] = values[0];
}

KERNEL(merge_sort) {
    int keys[2];
    make<BlockLoad<int, BLOCK, 2, BLOCK_LOAD_VECTORIZE>>().Load(in, keys);
    make<BlockMergeSort<int, BLOCK, 2>>().Sort(keys, Less());
    if (blockIdx.x == 0) StoreDirectBlocked(T, out, keys);
}

KERNEL(warp_sort) {
    __shared__ WarpMergeSort<int, 1, 16>::TempStorage storage[BLOCK / 16];
    int keys[1] = {in[I]};
    WarpMergeSort<int, 1, 16>(storage[T / 16]).Sort(keys, Less());
    out[I] = keys[0];
}

template <BlockHistogramAlgorithm how> __device__ void count(const int* in, int* out) {
    __shared__ unsigned counts[BLOCK];
    unsigned char samples[1] = {(unsigned char)(in[I] % BLOCK)};
    make<BlockHistogram<unsigned char, BLOCK, 1, BLOCK, how>>().Histogram(samples, counts);
    __syncthreads();
    out[I] = counts[T];
}
KERNEL(histogram_by_sorting) { count<BLOCK_HISTO_SORT>(in, out); }
KERNEL(histogram_by_atomics) { count<BLOCK_HISTO_ATOMIC>(in, out); }

KERNEL(heads) {
    int items[1] = {in[I] % 2}, flags[1];
    make<BlockDiscontinuity<int, BLOCK>>().FlagHeads(flags, items, Differ());
    out[I] = flags[0];
}
