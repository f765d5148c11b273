__device__ unsigned xorshift(unsigned state) {
    state ^= state << 13;
    state ^= state >> 17;
    return state ^ (state << 5);
}

__device__ float uniform(unsigned state) { return ((state >> 8) + 1) / 16777216.0f; }

extern "C" __global__ void monte_carlo(float spot, float strike, float rate, float sigma, int steps,
                                       float* __restrict__ payoffs, int n) {
    int path = blockIdx.x * blockDim.x + threadIdx.x;
    if (path >= n) return;
    unsigned state = (path + 1) * 2654435761u;
    float dt = 1.0f / steps;
    float drift = (rate - 0.5f * sigma * sigma) * dt, spread = sigma * sqrtf(dt);
    float price = spot, total = 0;
    for (int step = 0; step < steps; step++) {
        state = xorshift(state);
        float size = sqrtf(-2 * logf(uniform(state)));
        state = xorshift(state);
        float normal = size * cosf(6.283185307f * uniform(state));
        price *= expf(drift + spread * normal);
        total += price;
    }
    payoffs[path] = expf(-rate) * fmaxf(total / steps - strike, 0.0f);
}
