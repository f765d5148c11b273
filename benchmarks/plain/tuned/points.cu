extern "C" __global__ void neighbour_search(const float* __restrict__ positions,
                                            const int* __restrict__ cell_start,
                                            const int* __restrict__ cell_end, int side,
                                            float radius, float* __restrict__ density, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float x = positions[3 * i], y = positions[3 * i + 1], z = positions[3 * i + 2];
    int home_x = (int)(x / radius), home_y = (int)(y / radius), home_z = (int)(z / radius);
    float total = 0;
    for (int dz = -1; dz <= 1; dz++) {
        for (int dy = -1; dy <= 1; dy++) {
            for (int dx = -1; dx <= 1; dx++) {
                int cx = home_x + dx, cy = home_y + dy, cz = home_z + dz;
                if (cx < 0 || cx >= side || cy < 0 || cy >= side || cz < 0 || cz >= side) continue;
                int cell = (cz * side + cy) * side + cx;
                for (int j = cell_start[cell], end = cell_end[cell]; j < end; j++) {
                    float rx = positions[3 * j] - x;
                    float ry = positions[3 * j + 1] - y;
                    float rz = positions[3 * j + 2] - z;
                    float gap = radius * radius - (rx * rx + ry * ry + rz * rz);
                    if (gap > 0) total += gap * gap * gap;
                }
            }
        }
    }
    density[i] = total;
}

extern "C" __global__ void kmeans_assign(const float* __restrict__ points,
                                         const float* __restrict__ centres,
                                         int* __restrict__ labels, int n, int k, int dimensions) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float best = __int_as_float(0x7f800000);  // NVRTC has no INFINITY without headers.
    int nearest = 0;
    for (int c = 0; c < k; c++) {
        float distance = 0;
        for (int d = 0; d < dimensions; d++) {
            float difference = points[i * dimensions + d] - centres[c * dimensions + d];
            distance += difference * difference;
        }
        if (distance < best) best = distance, nearest = c;
    }
    labels[i] = nearest;
}
