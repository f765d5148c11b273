__device__ int count_common(const int* a, int a_length, const int* b, int b_length) {
    int i = 0, j = 0, count = 0;
    while (i < a_length && j < b_length) {
        if (a[i] < b[j]) {
            i++;
        } else if (a[i] > b[j]) {
            j++;
        } else {
            count++;
            i++;
            j++;
        }
    }
    return count;
}

extern "C" __global__ void count_triangles(const int* __restrict__ starts,
                                           const int* __restrict__ targets,
                                           int* __restrict__ triangles, int n) {
    int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= n) return;
    const int* mine = targets + starts[node];
    int degree = starts[node + 1] - starts[node], total = 0;
    for (int k = 0; k < degree; k++) {
        int other = mine[k];
        total += count_common(mine, degree, targets + starts[other],
                              starts[other + 1] - starts[other]);
    }
    triangles[node] = total;
}
