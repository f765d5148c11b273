#define SIDE 5

extern "C" __global__ void convolve(const float* __restrict__ image,
                                    const float* __restrict__ weights, int size,
                                    float* __restrict__ out, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    int half = size / 2;
    float total = 0.0f;
    for (int i = 0; i < size; i++) {
        for (int j = 0; j < size; j++) {
            int row = y + half - i, column = x + half - j;
            if (0 <= row && row < height && 0 <= column && column < width)
                total += weights[i * size + j] * image[row * width + column];
        }
    }
    out[y * width + x] = total;
}

__device__ void insertion_sort(float* items, int n) {
    for (int i = 1; i < n; i++) {
        float item = items[i];
        int j = i - 1;
        while (j >= 0 && items[j] > item) {
            items[j + 1] = items[j];
            j--;
        }
        items[j + 1] = item;
    }
}

__device__ int clamp(int v, int low, int high) { return max(low, min(v, high)); }

extern "C" __global__ void median_filter(const float* __restrict__ image, float* __restrict__ out,
                                         int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    float window[SIDE * SIDE];
    int count = 0;
    for (int dy = -(SIDE / 2); dy <= SIDE / 2; dy++) {
        for (int dx = -(SIDE / 2); dx <= SIDE / 2; dx++) {
            int row = clamp(y + dy, 0, height - 1), column = clamp(x + dx, 0, width - 1);
            window[count++] = image[row * width + column];
        }
    }
    insertion_sort(window, SIDE * SIDE);
    out[y * width + x] = window[count / 2];
}
