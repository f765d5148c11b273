#define BOUNCES 6

struct Mirror {
    float x0, y0, x1, y1, reflectance;
};

__device__ float cross(float ax, float ay, float bx, float by) { return ax * by - ay * bx; }

__device__ int first_hit(const Mirror* mirrors, int count, float x, float y, float dx, float dy,
                         int skip, float& nearest) {
    nearest = __int_as_float(0x7f800000);  // infinity
    int which = -1;
    for (int k = 0; k < count; k++) {
        Mirror m = mirrors[k];
        float ex = m.x1 - m.x0, ey = m.y1 - m.y0;
        float facing = cross(dx, dy, ex, ey);
        if (k == skip || fabsf(facing) < 1e-9f) continue;
        float t = cross(m.x0 - x, m.y0 - y, ex, ey) / facing;
        if (t > 0 && t < nearest) {
            float along = cross(m.x0 - x, m.y0 - y, dx, dy) / facing;
            if (along >= 0 && along <= 1) {
                nearest = t;
                which = k;
            }
        }
    }
    return which;
}

extern "C" __global__ void mirror_maze(const Mirror* __restrict__ mirrors,
                                       const float* __restrict__ beams, float* __restrict__ reaches,
                                       int count, int beam_count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= beam_count) return;
    float x = beams[3 * i], y = beams[3 * i + 1], angle = beams[3 * i + 2];
    float dx = cosf(angle), dy = sinf(angle), power = 1.0f, reach = 0.0f;
    int last = -1;
    for (int bounce = 0; bounce < BOUNCES; bounce++) {
        float t;
        last = first_hit(mirrors, count, x, y, dx, dy, last, t);
        if (last < 0) break;
        x += t * dx;
        y += t * dy;
        reach += power * t;
        Mirror m = mirrors[last];
        float nx = m.y0 - m.y1, ny = m.x1 - m.x0;
        float scale = 2 * (dx * nx + dy * ny) / (nx * nx + ny * ny);
        dx -= scale * nx;
        dy -= scale * ny;
        power *= m.reflectance;
    }
    reaches[i] = reach;
}
