#define BINS 200

extern "C" __global__ void shared_histogram(const float* __restrict__ values, float low, float high,
                                            int* __restrict__ counts, int n) {
    __shared__ int partial[BINS];
    for (int b = threadIdx.x; b < BINS; b += blockDim.x) partial[b] = 0;
    __syncthreads();
    float scale = BINS / (high - low);
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float v = values[i];
        if (low <= v && v < high) atomicAdd(&partial[min((int)((v - low) * scale), BINS - 1)], 1);
    }
    __syncthreads();
    for (int b = threadIdx.x; b < BINS; b += blockDim.x) atomicAdd(&counts[b], partial[b]);
}

__device__ int bisect_right(const float* items, int n, float x) {
    int low = 0, high = n;
    while (low < high) {
        int middle = (low + high) / 2;
        if (x < items[middle])
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

extern "C" __global__ void interpolate(const float* __restrict__ xs, const float* __restrict__ ys,
                                       const float* __restrict__ queries, float* __restrict__ out,
                                       int knots, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float x = queries[i];
    int k = bisect_right(xs, knots, x);
    if (k == 0) {
        out[i] = ys[0];
    } else if (k == knots) {
        out[i] = ys[knots - 1];
    } else {
        float t = (x - xs[k - 1]) / (xs[k] - xs[k - 1]);
        out[i] = ys[k - 1] + t * (ys[k] - ys[k - 1]);
    }
}
