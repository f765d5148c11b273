struct Xorshift {
    unsigned state;

    __device__ float uniform() {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        return (state >> 8) / 16777216.0f;
    }
};

__device__ float path_length(Xorshift random, float thickness, float albedo, float g) {
    const float PI = 3.14159265358979f;
    float depth = 0, mu = 1, path = 0;
    while (true) {
        float step = -logf(1 - random.uniform());
        depth += mu * step;
        path += step;
        if (depth < 0 || depth > thickness || random.uniform() > albedo) return path;
        float s = (1 - g * g) / (1 - g + 2 * g * random.uniform());
        float cosine = (1 + g * g - s * s) / (2 * g);
        float sines = sqrtf(fmaxf((1 - mu * mu) * (1 - cosine * cosine), 0.0f));
        mu = mu * cosine + sines * cosf(2 * PI * random.uniform());
    }
}

extern "C" __global__ void photon_paths(const unsigned* __restrict__ seeds, float thickness,
                                        float albedo, float g, float* __restrict__ paths, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) paths[i] = path_length(Xorshift{seeds[i]}, thickness, albedo, g);
}
