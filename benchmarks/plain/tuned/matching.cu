constexpr unsigned EMPTY = 0;
constexpr int LONGEST = 32;

__device__ unsigned scramble(unsigned key) {
    key = (key ^ (key >> 16)) * 0x85EBCA6Bu;
    key = (key ^ (key >> 13)) * 0xC2B2AE35u;
    return key ^ (key >> 16);
}

extern "C" __global__ void hash_lookup(const unsigned* __restrict__ keys,
                                       const int* __restrict__ values,
                                       const unsigned* __restrict__ queries, int* __restrict__ out,
                                       int capacity, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned query = queries[i];
    int slot = scramble(query) % capacity;
    while (keys[slot] != query && keys[slot] != EMPTY) slot = (slot + 1) % capacity;
    out[i] = keys[slot] == query ? values[slot] : -1;
}

extern "C" __global__ void edit_distance(const unsigned char* __restrict__ a,
                                         const int* __restrict__ a_lengths,
                                         const unsigned char* __restrict__ b,
                                         const int* __restrict__ b_lengths, int* __restrict__ out,
                                         int pairs) {
    int pair = blockIdx.x * blockDim.x + threadIdx.x;
    if (pair >= pairs) return;
    int m = a_lengths[pair], n = b_lengths[pair];
    int row[LONGEST + 1];
    for (int j = 0; j <= n; j++) row[j] = j;
    for (int i = 1; i <= m; i++) {
        unsigned char letter = a[pair * LONGEST + i - 1];
        int diagonal = row[0];
        row[0] = i;
        for (int j = 1; j <= n; j++) {
            int above = row[j];
            int cost = letter == b[pair * LONGEST + j - 1] ? 0 : 1;
            row[j] = min(min(above + 1, row[j - 1] + 1), diagonal + cost);
            diagonal = above;
        }
    }
    out[pair] = row[n];
}
