extern "C" __global__ void lennard_jones(const float3* __restrict__ positions,
                                         const int* __restrict__ neighbours, float box,
                                         float cutoff, float3* __restrict__ forces, int n,
                                         int per_atom) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float3 p = positions[i];
    float fx = 0, fy = 0, fz = 0;
    for (int k = 0; k < per_atom; k++) {
        float3 q = positions[neighbours[i * per_atom + k]];
        float dx = p.x - q.x, dy = p.y - q.y, dz = p.z - q.z;
        dx -= box * rintf(dx / box);
        dy -= box * rintf(dy / box);
        dz -= box * rintf(dz / box);
        float r2 = dx * dx + dy * dy + dz * dz;
        if (r2 < cutoff * cutoff) {
            float inverse2 = 1 / r2;
            float inverse6 = inverse2 * inverse2 * inverse2;
            float strength = 24 * inverse2 * inverse6 * (2 * inverse6 - 1);
            fx += strength * dx;
            fy += strength * dy;
            fz += strength * dz;
        }
    }
    forces[i] = make_float3(fx, fy, fz);
}
