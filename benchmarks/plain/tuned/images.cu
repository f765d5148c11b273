extern "C" __global__ void box_blur(const unsigned char* __restrict__ image, int radius,
                                    unsigned char* __restrict__ out, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    int red = 0, green = 0, blue = 0;
    for (int dy = -radius; dy <= radius; dy++) {
        int row = min(max(y + dy, 0), height - 1);
        for (int dx = -radius; dx <= radius; dx++) {
            int column = min(max(x + dx, 0), width - 1);
            const unsigned char* pixel = image + (row * width + column) * 3;
            red += pixel[0];
            green += pixel[1];
            blue += pixel[2];
        }
    }
    int count = (2 * radius + 1) * (2 * radius + 1);
    unsigned char* pixel = out + (y * width + x) * 3;
    pixel[0] = red / count;
    pixel[1] = green / count;
    pixel[2] = blue / count;
}

extern "C" __global__ void bilinear_warp(const float* __restrict__ image,
                                         const float* __restrict__ matrix, float* __restrict__ out,
                                         int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    float u = matrix[0] * x + matrix[1] * y + matrix[2];
    float v = matrix[3] * x + matrix[4] * y + matrix[5];
    u = fminf(fmaxf(u, 0.0f), width - 1);
    v = fminf(fmaxf(v, 0.0f), height - 1);
    int x0 = (int)floorf(u), y0 = (int)floorf(v);
    int x1 = min(x0 + 1, width - 1), y1 = min(y0 + 1, height - 1);
    float fx = u - x0, fy = v - y0;
    float top = image[y0 * width + x0] * (1 - fx) + image[y0 * width + x1] * fx;
    float bottom = image[y1 * width + x0] * (1 - fx) + image[y1 * width + x1] * fx;
    out[y * width + x] = top * (1 - fy) + bottom * fy;
}

extern "C" __global__ void im2col(const float* __restrict__ images, int size,
                                  float* __restrict__ out, int channels, int height, int width,
                                  int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int x = i % width, rest = i / width;
    int y = rest % height;
    rest /= height;
    int dx = rest % size;
    rest /= size;
    int dy = rest % size;
    rest /= size;
    int channel = rest % channels, image = rest / channels;
    int row = y + dy - size / 2, column = x + dx - size / 2;
    if (0 <= row && row < height && 0 <= column && column < width)
        out[i] = images[((image * channels + channel) * height + row) * width + column];
    else
        out[i] = 0;
}
