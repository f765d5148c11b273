#define WHITE 4095

__device__ int mirror(int i, int n) {
    if (i < 0) return -i;
    if (i >= n) return 2 * n - 2 - i;
    return i;
}

extern "C" __global__ void demosaic(const unsigned short* __restrict__ raw,
                                    unsigned short* __restrict__ rgb, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    auto at = [&](int dy, int dx) {
        return raw[mirror(y + dy, height) * width + mirror(x + dx, width)];
    };
    int centre = at(0, 0);
    int near_x = at(0, -1) + at(0, 1), near_y = at(-1, 0) + at(1, 0);
    int far_x = at(0, -2) + at(0, 2), far_y = at(-2, 0) + at(2, 0);
    int corners = at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1);
    // The colours are in sixteenths.
    int red, green, blue;
    if (x % 2 == y % 2) {
        red = 16 * centre;
        green = 8 * centre + 4 * (near_x + near_y) - 2 * (far_x + far_y);
        blue = 12 * centre + 4 * corners - 3 * (far_x + far_y);
    } else {
        red = 10 * centre + 8 * near_x - 2 * (corners + far_x) + far_y;
        green = 16 * centre;
        blue = 10 * centre + 8 * near_y - 2 * (corners + far_y) + far_x;
    }
    if (y % 2 == 1) {
        int swapped = red;
        red = blue;
        blue = swapped;
    }
    int values[3] = {red, green, blue};
    for (int channel = 0; channel < 3; channel++) {
        rgb[(y * width + x) * 3 + channel] = min(max(values[channel] + 8, 0) / 16, WHITE);
    }
}
