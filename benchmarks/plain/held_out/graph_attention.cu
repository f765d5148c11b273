__device__ float leaky_relu(float v) { return v > 0 ? v : 0.2f * v; }

extern "C" __global__ void graph_attention(const int* __restrict__ indptr,
                                           const int* __restrict__ indices,
                                           const float* __restrict__ queries,
                                           const float* __restrict__ keys,
                                           const float* __restrict__ features,
                                           float* __restrict__ out, int nodes, int channels) {
    int channel = blockIdx.x * blockDim.x + threadIdx.x;
    int node = blockIdx.y * blockDim.y + threadIdx.y;
    if (node >= nodes || channel >= channels) return;
    int start = indptr[node], end = indptr[node + 1];
    if (start == end) {
        out[node * channels + channel] = features[node * channels + channel];
        return;
    }
    float highest = leaky_relu(queries[node] + keys[indices[start]]);
    for (int e = start + 1; e < end; e++) {
        highest = fmaxf(highest, leaky_relu(queries[node] + keys[indices[e]]));
    }
    float total = 0.0f, weights = 0.0f;
    for (int e = start; e < end; e++) {
        int other = indices[e];
        float weight = expf(leaky_relu(queries[node] + keys[other]) - highest);
        total += weight * features[other * channels + channel];
        weights += weight;
    }
    out[node * channels + channel] = total / weights;
}
