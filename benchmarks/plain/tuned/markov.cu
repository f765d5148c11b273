constexpr int STATES = 64;

extern "C" __global__ void viterbi(const float* __restrict__ initial,
                                   const float* __restrict__ transition,
                                   const float* __restrict__ emission,
                                   const int* __restrict__ observed, float* __restrict__ out,
                                   int length) {
    __shared__ float scores[STATES];
    int sequence = blockIdx.x, state = threadIdx.x;
    const int* symbols = observed + sequence * length;
    float score = initial[state] + emission[symbols[0] * STATES + state];
    for (int t = 1; t < length; t++) {
        scores[state] = score;
        __syncthreads();
        float best = -1e30f;
        for (int before = 0; before < STATES; before++)
            best = fmaxf(best, scores[before] + transition[before * STATES + state]);
        score = best + emission[symbols[t] * STATES + state];
        __syncthreads();
    }
    out[sequence * STATES + state] = score;
}
