extern "C" __global__ void conduct_heat(const float* __restrict__ heat,
                                        const float* __restrict__ conductivity, float dt,
                                        float* __restrict__ out, int nz, int ny, int nx) {
    const int faces[6][3] = {{-1, 0, 0}, {1, 0, 0}, {0, -1, 0}, {0, 1, 0}, {0, 0, -1}, {0, 0, 1}};
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= nx || y >= ny || z >= nz) return;
    int cell = (z * ny + y) * nx + x;
    float here = heat[cell], k = conductivity[cell];
    float flux = 0;
    for (int f = 0; f < 6; f++) {
        int zz = z + faces[f][0], yy = y + faces[f][1], xx = x + faces[f][2];
        if (zz >= 0 && zz < nz && yy >= 0 && yy < ny && xx >= 0 && xx < nx) {
            int next = (zz * ny + yy) * nx + xx;
            float other = conductivity[next];
            flux += 2 * k * other / (k + other) * (heat[next] - here);
        }
    }
    out[cell] = here + dt * flux;
}
