#define MAX_CAPACITY 2000

extern "C" __global__ void knapsack(const int* __restrict__ weights,
                                    const int* __restrict__ values,
                                    const int* __restrict__ capacities, int* __restrict__ out,
                                    int items) {
    __shared__ int best[2][MAX_CAPACITY + 1];
    int problem = blockIdx.x, thread = threadIdx.x;
    int capacity = capacities[problem];
    for (int room = thread; room <= capacity; room += blockDim.x) best[0][room] = 0;
    __syncthreads();
    for (int item = 0; item < items; item++) {
        int weight = weights[problem * items + item], value = values[problem * items + item];
        const int* before = best[item % 2];
        int* after = best[(item + 1) % 2];
        for (int room = thread; room <= capacity; room += blockDim.x) {
            if (weight <= room) {
                after[room] = max(before[room], before[room - weight] + value);
            } else {
                after[room] = before[room];
            }
        }
        __syncthreads();
    }
    if (thread == 0) out[problem] = best[items % 2][capacity];
}
