enum { NORMAL, MULTIPLY, SCREEN, OVERLAY, DIFFERENCE };

__device__ float blend(int mode, float below, float above) {
    if (mode == MULTIPLY) return below * above;
    if (mode == SCREEN) return 1 - (1 - below) * (1 - above);
    if (mode == OVERLAY) {
        return below < 0.5f ? 2 * below * above : 1 - 2 * (1 - below) * (1 - above);
    }
    if (mode == DIFFERENCE) return fabsf(below - above);
    return above;
}

extern "C" __global__ void blend_layers(const unsigned char* __restrict__ layers,
                                        const int* __restrict__ offsets,
                                        const int* __restrict__ modes,
                                        const float* __restrict__ opacities,
                                        float* __restrict__ canvas, int count, int rows,
                                        int columns, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y >= height || x >= width) return;
    float colour[3] = {1.0f, 1.0f, 1.0f};
    for (int k = 0; k < count; k++) {
        int row = y - offsets[2 * k], column = x - offsets[2 * k + 1];
        if (row < 0 || row >= rows || column < 0 || column >= columns) continue;
        const unsigned char* pixel = layers + ((k * rows + row) * columns + column) * 4;
        float alpha = opacities[k] * pixel[3] / 255.0f;
        for (int c = 0; c < 3; c++) {
            colour[c] += alpha * (blend(modes[k], colour[c], pixel[c] / 255.0f) - colour[c]);
        }
    }
    for (int c = 0; c < 3; c++) canvas[(y * width + x) * 3 + c] = colour[c];
}
