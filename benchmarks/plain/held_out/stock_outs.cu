constexpr float HOLDING = 0.05f, LOST_SALE = 4.0f, ORDERING = 20.0f;

struct Random {
    unsigned state;

    __device__ float random() {
        state = state * 1664525u + 1013904223u;
        return (state >> 8) / 16777216.0f;
    }

    __device__ int poisson(float mean) {
        float limit = expf(-mean), product = random();
        int count = 0;
        while (product > limit) {
            product *= random();
            count++;
        }
        return count;
    }
};

extern "C" __global__ void stock_outs(const unsigned* __restrict__ seeds,
                                      const float* __restrict__ means, int reorder_at, int full,
                                      int days, float* __restrict__ costs, int runs) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= runs) return;
    Random rng{seeds[i]};
    float mean = means[i], cost = 0.0f;
    int stock = full, on_order = 0, due = -1;
    for (int day = 0; day < days; day++) {
        if (day == due) {
            stock += on_order;
            on_order = 0;
        }
        int demand = rng.poisson(day % 7 >= 5 ? 1.5f * mean : mean);
        int sold = min(demand, stock);
        stock -= sold;
        cost += HOLDING * stock + LOST_SALE * (demand - sold);
        if (stock <= reorder_at && !on_order) {
            on_order = full - stock;
            due = day + 2 + (int)(4 * rng.random());
            cost += ORDERING;
        }
    }
    costs[i] = cost / days;
}
