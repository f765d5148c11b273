constexpr int BASES = 4, MOST_SPECIES = 32, UNKNOWN = 4, IMPOSSIBLE = 1000000;

extern "C" __global__ void fewest_mutations(const int* __restrict__ children,
                                            const int* __restrict__ costs,
                                            const unsigned char* __restrict__ alignment,
                                            int* __restrict__ scores, int species, int sites) {
    int site = blockIdx.x * blockDim.x + threadIdx.x;
    if (site >= sites) return;
    // The species come first, then their ancestors, each after its two children.
    int best[2 * MOST_SPECIES - 1][BASES];
    for (int leaf = 0; leaf < species; leaf++) {
        int seen = alignment[leaf * sites + site];
        for (int base = 0; base < BASES; base++) {
            best[leaf][base] = seen == base || seen == UNKNOWN ? 0 : IMPOSSIBLE;
        }
    }
    for (int k = 0; k < species - 1; k++) {
        for (int base = 0; base < BASES; base++) {
            int total = 0;
            for (int side = 0; side < 2; side++) {
                int child = children[2 * k + side];
                int cheapest = costs[base * BASES] + best[child][0];
                for (int other = 1; other < BASES; other++) {
                    cheapest = min(cheapest, costs[base * BASES + other] + best[child][other]);
                }
                total += cheapest;
            }
            best[species + k][base] = total;
        }
    }
    int score = best[2 * species - 2][0];
    for (int base = 1; base < BASES; base++) score = min(score, best[2 * species - 2][base]);
    scores[site] = score;
}
