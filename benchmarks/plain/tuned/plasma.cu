#define LENGTH 4.0f

__device__ float3 cross(float3 a, float3 b) {
    return make_float3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

__device__ float3 magnetic_field(float x, float y, float z) {
    const float squared = LENGTH * LENGTH;
    return make_float3(-x * z / squared, -y * z / squared, 1 + z * z / squared);
}

extern "C" __global__ void boris_push(const float* __restrict__ state,
                                      const float* __restrict__ charges, float dt, int steps,
                                      float* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float* p = state + 6 * i;
    float x = p[0], y = p[1], z = p[2], vx = p[3], vy = p[4], vz = p[5];
    float half = 0.5f * dt * charges[i];
    for (int step = 0; step < steps; step++) {
        float3 b = magnetic_field(x, y, z);
        float3 t = make_float3(half * b.x, half * b.y, half * b.z);
        float scale = 2 / (1 + t.x * t.x + t.y * t.y + t.z * t.z);
        float3 u = cross(make_float3(vx, vy, vz), t);
        float3 w = cross(make_float3(vx + u.x, vy + u.y, vz + u.z), t);
        vx += scale * w.x;
        vy += scale * w.y;
        vz += scale * w.z;
        x += dt * vx;
        y += dt * vy;
        z += dt * vz;
    }
    float* q = out + 6 * i;
    q[0] = x;
    q[1] = y;
    q[2] = z;
    q[3] = vx;
    q[4] = vy;
    q[5] = vz;
}
