#define SOFTENING 1e-4

__device__ int wrap(int i, int n) {
    i %= n;
    return i < 0 ? i + n : i;
}

extern "C" __global__ void deposit_charge(const float* __restrict__ positions,
                                          const float* __restrict__ charges, float h,
                                          float* __restrict__ density, int n, int ny, int nx) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= n) return;
    float x = positions[2 * p], y = positions[2 * p + 1];
    int i = (int)floorf(x / h), j = (int)floorf(y / h);
    float fx = x / h - i, fy = y / h - j;
    float wx[2] = {1 - fx, fx}, wy[2] = {1 - fy, fy};
    for (int dj = 0; dj < 2; dj++) {
        for (int di = 0; di < 2; di++) {
            int cell = wrap(j + dj, ny) * nx + wrap(i + di, nx);
            atomicAdd(&density[cell], charges[p] * wx[di] * wy[dj]);
        }
    }
}

extern "C" __global__ void gravity(const double* __restrict__ positions,
                                   const double* __restrict__ masses,
                                   double* __restrict__ accelerations, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    double x = positions[3 * i], y = positions[3 * i + 1], z = positions[3 * i + 2];
    double ax = 0, ay = 0, az = 0;
    for (int j = 0; j < n; j++) {
        if (j == i) continue;
        const double* other = positions + 3 * j;
        double dx = other[0] - x, dy = other[1] - y, dz = other[2] - z;
        double squared = dx * dx + dy * dy + dz * dz + SOFTENING;
        double pull = masses[j] / (squared * sqrt(squared));
        ax += pull * dx;
        ay += pull * dy;
        az += pull * dz;
    }
    accelerations[3 * i] = ax;
    accelerations[3 * i + 1] = ay;
    accelerations[3 * i + 2] = az;
}
