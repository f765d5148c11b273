#define SHINGLE 3

__device__ unsigned rotate(unsigned v, int bits) { return (v << bits) | (v >> (32 - bits)); }

__device__ unsigned murmur3(const unsigned* words, unsigned seed) {
    unsigned h = seed;
    for (int j = 0; j < SHINGLE; j++) {
        unsigned k = words[j] * 0xCC9E2D51u;
        k = rotate(k, 15) * 0x1B873593u;
        h = rotate(h ^ k, 13) * 5 + 0xE6546B64u;
    }
    h ^= 4 * SHINGLE;
    h = (h ^ (h >> 16)) * 0x85EBCA6Bu;
    h = (h ^ (h >> 13)) * 0xC2B2AE35u;
    return h ^ (h >> 16);
}

extern "C" __global__ void min_hash(const unsigned* __restrict__ tokens,
                                    const int* __restrict__ starts,
                                    const unsigned* __restrict__ seeds,
                                    unsigned* __restrict__ signatures, int documents, int slots) {
    int slot = blockIdx.x * blockDim.x + threadIdx.x;
    int document = blockIdx.y * blockDim.y + threadIdx.y;
    if (slot >= slots || document >= documents) return;
    unsigned lowest = 0xFFFFFFFFu;
    for (int i = starts[document]; i < starts[document + 1] - SHINGLE + 1; i++) {
        lowest = min(lowest, murmur3(tokens + i, seeds[slot]));
    }
    signatures[document * slots + slot] = lowest;
}
