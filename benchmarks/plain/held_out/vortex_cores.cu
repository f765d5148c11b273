// Takes a central difference, or a one-sided one at the ends.
__device__ float slope(const float* line, int stride, int n, int i, float spacing) {
    int before = max(i - 1, 0), after = min(i + 1, n - 1);
    return (line[after * stride] - line[before * stride]) / ((after - before) * spacing);
}

extern "C" __global__ void vortex_cores(const float* __restrict__ u, const float* __restrict__ v,
                                        const float* __restrict__ w, float spacing,
                                        float* __restrict__ q, int nz, int ny, int nx) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= nx || y >= ny || z >= nz) return;
    const float* fields[3] = {u, v, w};
    float gradient[3][3];
    for (int i = 0; i < 3; i++) {
        gradient[i][0] = slope(fields[i] + (z * ny + y) * nx, 1, nx, x, spacing);
        gradient[i][1] = slope(fields[i] + z * ny * nx + x, nx, ny, y, spacing);
        gradient[i][2] = slope(fields[i] + y * nx + x, ny * nx, nz, z, spacing);
    }
    float strain = 0.0f, spin = 0.0f;
    for (int i = 0; i < 3; i++) {
        for (int j = 0; j < 3; j++) {
            float even = 0.5f * (gradient[i][j] + gradient[j][i]);
            float odd = 0.5f * (gradient[i][j] - gradient[j][i]);
            strain += even * even;
            spin += odd * odd;
        }
    }
    q[(z * ny + y) * nx + x] = 0.5f * (spin - strain);
}
