extern "C" __global__ void bilateral_filter(const float3* __restrict__ image, int radius,
                                            float sigma_space, float sigma_colour,
                                            float3* __restrict__ out, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    float space_scale = -0.5f / (sigma_space * sigma_space);
    float colour_scale = -0.5f / (sigma_colour * sigma_colour);
    float3 centre = image[y * width + x];
    float red = 0, green = 0, blue = 0, total = 0;
    for (int row = max(y - radius, 0); row < min(y + radius + 1, height); row++) {
        for (int column = max(x - radius, 0); column < min(x + radius + 1, width); column++) {
            float3 p = image[row * width + column];
            int distance = (row - y) * (row - y) + (column - x) * (column - x);
            float dr = p.x - centre.x, dg = p.y - centre.y, db = p.z - centre.z;
            float difference = dr * dr + dg * dg + db * db;
            float weight = expf(distance * space_scale + difference * colour_scale);
            red += weight * p.x;
            green += weight * p.y;
            blue += weight * p.z;
            total += weight;
        }
    }
    out[y * width + x] = make_float3(red / total, green / total, blue / total);
}
