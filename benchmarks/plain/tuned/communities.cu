extern "C" __global__ void propagate_labels(const int* __restrict__ starts,
                                            const int* __restrict__ edges,
                                            const int* __restrict__ labels, int* __restrict__ out,
                                            int n) {
    int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= n) return;
    int first = starts[node], last = starts[node + 1];
    int best = labels[node], most = 0;
    for (int e = first; e < last; e++) {
        int label = labels[edges[e]];
        int votes = 0;
        for (int other = first; other < last; other++) {
            if (labels[edges[other]] == label) votes++;
        }
        if (votes > most || (votes == most && label < best)) {
            best = label;
            most = votes;
        }
    }
    out[node] = best;
}
