constexpr float PACE = 1.3f, REACTION = 0.5f, RADIUS = 0.25f, SIGHT = 5.0f;

struct Vector {
    float x, y;
    __device__ Vector operator+(Vector other) const { return {x + other.x, y + other.y}; }
    __device__ Vector operator-(Vector other) const { return {x - other.x, y - other.y}; }
    __device__ Vector operator*(float scale) const { return {x * scale, y * scale}; }
    __device__ float dot(Vector other) const { return x * other.x + y * other.y; }
    __device__ float length() const { return sqrtf(dot(*this)); }
};

extern "C" __global__ void crowd_forces(const Vector* __restrict__ positions,
                                        const Vector* __restrict__ velocities,
                                        const Vector* __restrict__ goals,
                                        const int* __restrict__ neighbours,
                                        const Vector* __restrict__ walls, Vector* __restrict__ out,
                                        int people, int slots, int wall_count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= people) return;
    Vector here = positions[i];
    Vector heading = goals[i] - here;
    heading = heading * (1 / heading.length());
    Vector total = (heading * PACE - velocities[i]) * (1 / REACTION);
    for (int k = 0; k < slots; k++) {
        int j = neighbours[i * slots + k];
        if (j < 0) break;
        Vector away = here - positions[j];
        float distance = away.length();
        if (distance > 0 && distance < SIGHT) {
            // People react more to those ahead than to those behind.
            float attention = 0.6f - 0.4f * heading.dot(away) / distance;
            float push = 2.1f * attention * expf((2 * RADIUS - distance) / 0.3f);
            total = total + away * (push / distance);
        }
    }
    for (int k = 0; k < wall_count; k++) {
        Vector along = walls[2 * k + 1] - walls[2 * k], offset = here - walls[2 * k];
        Vector away = offset - along * fminf(fmaxf(offset.dot(along) / along.dot(along), 0), 1);
        float distance = away.length();
        total = total + away * (10 * expf((RADIUS - distance) / 0.2f) / fmaxf(distance, RADIUS));
    }
    out[i] = total;
}
