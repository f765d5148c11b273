#define FIRST_CASES 5

struct Xorshift {
    unsigned state;

    __device__ float random() {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        return (state >> 8) / 16777216.0f;
    }
};

extern "C" __global__ void outbreaks(const unsigned* __restrict__ seeds, int population,
                                     float beta, float gamma, float days, int* __restrict__ out,
                                     int n) {
    int run = blockIdx.x * blockDim.x + threadIdx.x;
    if (run >= n) return;
    Xorshift rng = {seeds[run]};
    int susceptible = population - FIRST_CASES, infected = FIRST_CASES, peak = infected;
    float t = 0;
    while (infected > 0) {
        float infection = beta * susceptible * infected / population;
        float total = infection + gamma * infected;
        t -= logf(1 - rng.random()) / total;
        if (t > days) break;
        if (rng.random() * total < infection) {
            susceptible--;
            infected++;
            peak = max(peak, infected);
        } else {
            infected--;
        }
    }
    out[2 * run] = population - susceptible;
    out[2 * run + 1] = peak;
}
