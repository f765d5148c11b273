extern "C" __global__ void periodic_stencil(const float* __restrict__ u, float* __restrict__ out,
                                            int nx, int ny, int nz) {
    int k = blockIdx.x * blockDim.x + threadIdx.x;
    int j = blockIdx.y * blockDim.y + threadIdx.y;
    int i = blockIdx.z * blockDim.z + threadIdx.z;
    if (i >= nx || j >= ny || k >= nz) return;
    auto at = [=](int a, int b, int c) { return (a * ny + b) * nz + c; };
    const float neighbour[] = {4.0f / 3, -1.0f / 12};
    float total = -7.5f * u[at(i, j, k)];
    for (int r = 1; r <= 2; r++) {
        total += neighbour[r - 1] * (u[at((i - r + nx) % nx, j, k)] + u[at((i + r) % nx, j, k)] +
                                     u[at(i, (j - r + ny) % ny, k)] + u[at(i, (j + r) % ny, k)] +
                                     u[at(i, j, (k - r + nz) % nz)] + u[at(i, j, (k + r) % nz)]);
    }
    out[at(i, j, k)] = total;
}

extern "C" __global__ void lattice_boltzmann(const float* __restrict__ old, float omega,
                                             float* __restrict__ next, int nx, int ny, int nz) {
    const int cx[19] = {0, 1, -1, 0, 0, 0, 0, 1, -1, 1, -1, 1, -1, 1, -1, 0, 0, 0, 0};
    const int cy[19] = {0, 0, 0, 1, -1, 0, 0, 1, -1, -1, 1, 0, 0, 0, 0, 1, -1, 1, -1};
    const int cz[19] = {0, 0, 0, 0, 0, 1, -1, 0, 0, 0, 0, 1, -1, -1, 1, 1, -1, -1, 1};
    int k = blockIdx.x * blockDim.x + threadIdx.x;
    int j = blockIdx.y * blockDim.y + threadIdx.y;
    int i = blockIdx.z * blockDim.z + threadIdx.z;
    if (i >= nx || j >= ny || k >= nz) return;
    auto at = [=](int q, int a, int b, int c) { return ((q * nx + a) * ny + b) * nz + c; };
    float f[19], rho = 0, ux = 0, uy = 0, uz = 0;
#pragma unroll
    for (int q = 0; q < 19; q++) {
        f[q] = old[at(q, (i - cx[q] + nx) % nx, (j - cy[q] + ny) % ny, (k - cz[q] + nz) % nz)];
        rho += f[q];
        ux += cx[q] * f[q];
        uy += cy[q] * f[q];
        uz += cz[q] * f[q];
    }
    ux /= rho, uy /= rho, uz /= rho;
    float speed2 = ux * ux + uy * uy + uz * uz;
#pragma unroll
    for (int q = 0; q < 19; q++) {
        float weight = q == 0 ? 1.0f / 3 : q < 7 ? 1.0f / 18 : 1.0f / 36;
        float cu = cx[q] * ux + cy[q] * uy + cz[q] * uz;
        float equilibrium = weight * rho * (1 + 3 * cu + 4.5f * cu * cu - 1.5f * speed2);
        next[at(q, i, j, k)] = f[q] + omega * (equilibrium - f[q]);
    }
}
