extern "C" __global__ void csr_product(const int* __restrict__ starts,
                                       const int* __restrict__ columns,
                                       const float* __restrict__ values,
                                       const float* __restrict__ x, float* __restrict__ y, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= n) return;
    float total = 0;
    for (int k = starts[row], end = starts[row + 1]; k < end; k++)
        total += values[k] * x[columns[k]];
    y[row] = total;
}

extern "C" __global__ void pagerank_push(const int* __restrict__ starts,
                                         const int* __restrict__ targets,
                                         const float* __restrict__ rank, float damping,
                                         float* __restrict__ new_rank, int n) {
    int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= n) return;
    int first = starts[node], last = starts[node + 1];
    if (last > first) {
        float share = damping * rank[node] / (last - first);
        for (int edge = first; edge < last; edge++) atomicAdd(&new_rank[targets[edge]], share);
    }
}
