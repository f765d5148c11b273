constexpr int HALO = 4;

extern "C" __global__ void wave_step(const float* __restrict__ previous,
                                     const float* __restrict__ current,
                                     const float* __restrict__ velocity, float dt, float spacing,
                                     float* __restrict__ following, int nz, int ny, int nx) {
    const float weights[] = {-205.0f / 72, 8.0f / 5, -1.0f / 5, 8.0f / 315, -1.0f / 560};
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= nx || y >= ny || z >= nz) return;
    int i = (z * ny + y) * nx + x, plane = ny * nx;
    if (x < HALO || x >= nx - HALO || y < HALO || y >= ny - HALO || z < HALO || z >= nz - HALO) {
        following[i] = 0;
        return;
    }
    float laplacian = 3 * weights[0] * current[i];
    for (int r = 1; r <= HALO; r++)
        laplacian += weights[r] * (current[i - r] + current[i + r] + current[i - r * nx] +
                                   current[i + r * nx] + current[i - r * plane] +
                                   current[i + r * plane]);
    float courant = velocity[i] * dt / spacing;
    following[i] = 2 * current[i] - previous[i] + courant * courant * laplacian;
}
