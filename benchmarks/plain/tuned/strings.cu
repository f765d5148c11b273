#define FNV_OFFSET 0x811C9DC5u
#define FNV_PRIME 0x01000193u

extern "C" __global__ void hash_lines(const unsigned char* __restrict__ text,
                                      const int* __restrict__ starts,
                                      unsigned* __restrict__ hashes, int length, int lines) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= lines) return;
    unsigned h = FNV_OFFSET;
    int position = starts[i];
    while (position < length && text[position] != '\n') {
        unsigned char byte = text[position];
        if ('A' <= byte && byte <= 'Z') byte += 32;
        h = (h ^ byte) * FNV_PRIME;
        position++;
    }
    hashes[i] = h;
}
