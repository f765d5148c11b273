#define TILE 16

extern "C" __global__ void tiled_product(const float* __restrict__ a, const float* __restrict__ b,
                                         float* __restrict__ out, int rows, int inner,
                                         int columns) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
    float total = 0.0f;
    for (int start = 0; start < inner; start += TILE) {
        a_tile[ty][tx] = row < rows && start + tx < inner ? a[row * inner + start + tx] : 0.0f;
        b_tile[ty][tx] =
            start + ty < inner && column < columns ? b[(start + ty) * columns + column] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; k++) total += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();
    }
    if (row < rows && column < columns) out[row * columns + column] = total;
}
