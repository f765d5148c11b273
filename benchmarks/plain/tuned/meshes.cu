#define FAR 10.0f
#define LEAF 2
#define DEPTH 32

__device__ float3 operator-(float3 a, float3 b) {
    return make_float3(a.x - b.x, a.y - b.y, a.z - b.z);
}

__device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

__device__ float3 cross(float3 a, float3 b) {
    return make_float3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

__device__ void clip(float a, float b, float& enter, float& leave) {
    enter = fmaxf(enter, fminf(a, b));
    leave = fminf(leave, fmaxf(a, b));
}

__device__ bool hits_box(const float3* box, float3 origin, float3 inverse, float limit) {
    float3 low = box[0] - origin, high = box[1] - origin;
    float enter = 0, leave = limit;
    clip(low.x * inverse.x, high.x * inverse.x, enter, leave);
    clip(low.y * inverse.y, high.y * inverse.y, enter, leave);
    clip(low.z * inverse.z, high.z * inverse.z, enter, leave);
    return enter <= leave;
}

__device__ float triangle_distance(const float3* corners, float3 origin, float3 direction) {
    float3 a = corners[0], b = corners[1], c = corners[2];
    float3 ab = b - a, ac = c - a;
    float3 p = cross(direction, ac);
    float determinant = dot(ab, p);
    if (fabsf(determinant) < 1e-12f) return FAR;
    float scale = 1 / determinant;
    float3 offset = origin - a;
    float u = dot(offset, p) * scale;
    if (u < 0 || u > 1) return FAR;
    float3 q = cross(offset, ab);
    float v = dot(direction, q) * scale;
    if (v < 0 || u + v > 1) return FAR;
    float t = dot(ac, q) * scale;
    return t > 0 ? t : FAR;
}

extern "C" __global__ void trace_mesh(const float3* __restrict__ origins,
                                      const float3* __restrict__ directions,
                                      const float3* __restrict__ boxes,
                                      const int* __restrict__ children,
                                      const float3* __restrict__ triangles,
                                      float* __restrict__ distances, int n) {
    int ray = blockIdx.x * blockDim.x + threadIdx.x;
    if (ray >= n) return;
    float3 origin = origins[ray], direction = directions[ray];
    float3 inverse = make_float3(1 / direction.x, 1 / direction.y, 1 / direction.z);
    float nearest = FAR;
    int stack[DEPTH];
    stack[0] = 0;
    int top = 1;
    while (top > 0) {
        int node = stack[--top];
        if (!hits_box(boxes + 2 * node, origin, inverse, nearest)) continue;
        int child = children[node];
        if (child >= 0) {
            stack[top++] = child + 1;
            stack[top++] = child;
        } else {  // A leaf holds -1 minus the index of its first triangle.
            int first = -1 - child;
            for (int k = first; k < first + LEAF; k++) {
                nearest = fminf(nearest, triangle_distance(triangles + 3 * k, origin, direction));
            }
        }
    }
    distances[ray] = nearest;
}
