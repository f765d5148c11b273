struct Vector {
    float x, y, z;
};

struct Sphere {
    Vector centre;
    float radius;
    Vector colour;
};

constexpr int BOUNCES = 3;

__device__ Vector operator+(Vector a, Vector b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ Vector operator-(Vector a, Vector b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ Vector operator*(Vector a, float s) { return {a.x * s, a.y * s, a.z * s}; }
__device__ float dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ Vector unit(Vector a) { return a * (1 / sqrtf(dot(a, a))); }

__device__ int nearest_hit(const Sphere* spheres, int count, Vector origin, Vector direction,
                           float& nearest) {
    nearest = 1e30f;
    int which = -1;
    for (int k = 0; k < count; k++) {
        Vector offset = spheres[k].centre - origin;
        float along = dot(offset, direction), radius = spheres[k].radius;
        float discriminant = along * along - dot(offset, offset) + radius * radius;
        if (discriminant > 0) {
            float t = along - sqrtf(discriminant);
            if (t > 0 && t < nearest) {
                nearest = t;
                which = k;
            }
        }
    }
    return which;
}

extern "C" __global__ void trace_spheres(const Sphere* __restrict__ spheres,
                                         Vector* __restrict__ image, int count, int height,
                                         int width) {
    const Vector SUN = {0.48f, 0.64f, -0.6f}, SKY = {0.5f, 0.7f, 1.0f};
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    Vector origin = {0, 0, 0}, colour = {0, 0, 0};
    Vector direction = unit({(x - width / 2.0f) / height, (height / 2.0f - y) / height, 1});
    float share = 1;
    for (int bounce = 0; bounce < BOUNCES; bounce++) {
        float t;
        int k = nearest_hit(spheres, count, origin, direction, t);
        if (k < 0) {
            colour = colour + SKY * share;
            break;
        }
        Sphere sphere = spheres[k];
        Vector point = origin + direction * t;
        Vector normal = unit(point - sphere.centre);
        origin = point + normal * 1e-3f;
        float light = fmaxf(dot(normal, SUN), 0.0f);
        if (light > 0 && nearest_hit(spheres, count, origin, SUN, t) >= 0) light = 0;
        colour = colour + sphere.colour * (share * (0.1f + 0.6f * light));
        direction = direction - normal * (2 * dot(direction, normal));
        share *= 0.3f;
    }
    image[y * width + x] = colour;
}
