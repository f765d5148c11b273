__device__ float sphere(float x, float y, float z, float radius) {
    return sqrtf(x * x + y * y + z * z) - radius;
}

__device__ float cube(float x, float y, float z, float half) {
    x = fabsf(x) - half, y = fabsf(y) - half, z = fabsf(z) - half;
    return sphere(fmaxf(x, 0.0f), fmaxf(y, 0.0f), fmaxf(z, 0.0f), 0.0f) +
           fminf(fmaxf(fmaxf(x, y), z), 0.0f);
}

__device__ float torus(float x, float y, float z, float radius) {
    float ring = sqrtf(x * x + y * y) - radius;
    return sqrtf(ring * ring + z * z) - 0.15f;
}

__device__ float scene(float x, float y, float z) {
    float d = y + 1;
    d = fminf(d, sphere(x + 3, y + 0.4f, z - 5, 0.6f));
    d = fminf(d, sphere(x - 0.5f, y + 0.5f, z - 4, 0.5f));
    d = fminf(d, sphere(x - 4, y - 0.2f, z - 9, 1.2f));
    d = fminf(d, sphere(x + 1, y - 2.5f, z - 8, 0.8f));
    d = fminf(d, sphere(x + 6, y - 1.5f, z - 12, 1.5f));
    d = fminf(d, cube(x + 1.2f, y + 0.6f, z - 4.5f, 0.4f));
    d = fminf(d, cube(x - 2.5f, y + 0.3f, z - 5.5f, 0.7f));
    d = fminf(d, cube(x + 4.5f, y - 0.1f, z - 8, 1.1f));
    d = fminf(d, cube(x - 1, y - 0.5f, z - 11, 1.5f));
    d = fminf(d, cube(x - 5, y - 3.5f, z - 10, 0.9f));
    d = fminf(d, torus(x + 0.3f, y - 0.6f, z - 6, 0.9f));
    d = fminf(d, torus(x - 2, y - 1.8f, z - 7, 0.7f));
    d = fminf(d, torus(x + 3.5f, y - 2.2f, z - 6.5f, 0.8f));
    d = fminf(d, torus(x - 3.2f, y - 0.9f, z - 4.2f, 0.5f));
    d = fminf(d, torus(x + 2, y - 0.8f, z - 3.5f, 0.4f));
    return d;
}

extern "C" __global__ void ray_march(float* __restrict__ out, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    float u = (x - 0.5f * width) / height, v = (0.5f * height - y) / height;
    float dz = 1 / sqrtf(u * u + v * v + 1);
    float dx = u * dz, dy = v * dz;
    float t = 0;
    for (int step = 0; step < 128; step++) {
        float d = scene(t * dx, t * dy, t * dz);
        if (d < 0.001f || t > 30) break;
        t += d;
    }
    out[y * width + x] = fminf(t, 30.0f);
}

extern "C" __global__ void mandelbrot(int limit, int* __restrict__ out, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    float cr = 3.0f * x / width - 2.0f, ci = 2.5f * y / height - 1.25f;
    float zr = 0, zi = 0;
    int steps = 0;
    while (steps < limit && zr * zr + zi * zi <= 4) {
        float next = zr * zr - zi * zi + cr;
        zi = 2 * zr * zi + ci;
        zr = next;
        steps++;
    }
    out[y * width + x] = steps;
}
