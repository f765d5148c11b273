// C++ itself: calls of every kind, tables, structures, the stack and the heap.
#include <assert.h>
#include <stdio.h>
#include "corpus.cuh"

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KERNEL(recursion) { out[I] = fibonacci(in[I] % 7); }

__device__ __noinline__ int odd_steps(int n, int* steps);
__device__ __noinline__ int even_steps(int n, int* steps) {
    int own = 0, rest = n ? odd_steps(n - 1, &own) : 0;
    *steps = own + 1;
    return rest + n;
}
__device__ __noinline__ int odd_steps(int n, int* steps) {
    int own = 0, rest = n ? even_steps(n - 1, &own) : 0;
    *steps = own + 1;
    return rest + n;
}
KERNEL(mutual_recursion) {
    int steps, sum = even_steps(in[I] % 10, &steps);
    out[I] = 100 * sum + steps;
}

struct Shape {
    __device__ virtual int area() const = 0;
    __device__ virtual ~Shape() {}
};
struct Square : Shape {
    int side;
    __device__ Square(int side) : side(side) {}
    __device__ int area() const override { return side * side; }
};
struct Tagged {
    __device__ virtual int tag() const { return 3; }
};
struct Framed : Tagged, Shape {
    Shape* inner;
    __device__ Framed(Shape* inner) : inner(inner) {}
    __device__ int area() const override { return inner->area() + tag(); }
    __device__ ~Framed() { delete inner; }
};
KERNEL(virtual_calls) {
    Shape* shape = new Square(in[I]);
    for (int n = 0; n < in[I] % 3; n++) shape = new Framed(shape);
    out[I] = shape->area();
    delete shape;
}

__device__ int twice(int x) { return 2 * x; }
__device__ int negated(int x) { return -x; }
__device__ int squared(int x) { return x * x; }
__device__ int (*operations[])(int) = {twice, negated, squared};
KERNEL(function_pointers) { out[I] = operations[in[I] % 3](in[I]); }

KERNEL(switch_table) {
    int x = in[I];
    switch (x % 12) {
        case 0: x += 5;
        case 1: x *= 3; break;
        case 2: x ^= 0x55; break;
        case 3: x = in[0]; break;
        case 4: case 5: x >>= 1; break;
        case 6: x = __popc(x); break;
        case 7: x = x / 7; break;
        case 8: x = x * x; break;
        case 9: return;
        default: x = -1;
    }
    out[I] = x;
}

struct Mixed { char tag; double real; short parts[3]; bool flag; };
__device__ __noinline__ Mixed rotated(Mixed m, signed char by, float scale) {
    Mixed result = m;
    for (int n = 0; n < 3; n++) result.parts[n] = m.parts[(n + by) % 3];
    result.real *= scale;
    result.flag = !m.flag;
    return result;
}
KERNEL(structures) {
    int x = in[I];
    Mixed m = rotated({-3, double(x), {1, 20, 300}, x % 2 == 0}, x % 3, 2.0f);
    out[I] = m.tag + int(m.real) + m.parts[0] + 1000 * m.flag;
}

struct Node { int value; const Node* next; };
__device__ Node last = {400, nullptr};
__device__ Node first = {30, &last};
__constant__ short primes[] = {2, 3, 5, 7};
__device__ const char* words[] = {"zero", "one"};
#pragma pack(1)
struct Packed { char tag; const Node* node; };
#pragma pack()
__device__ Packed packed = {1, &last};
KERNEL(initial_values) {
    static const int tens[] = {10, 20};
    int x = in[I];
    out[I] = first.next->value + primes[x % 4] + words[x % 2][1] + tens[x % 2] + packed.node->value;
}

KERNEL(stack) {
    int count = in[I] % 9 + 1, sum = 0;
    int* items;  // NVRTC has no alloca()
    asm volatile("alloca.u64 %0, %1; cvta.local.u64 %0, %0;" : "=l"(items) : "l"(count * 4ull));
    for (int n = 0; n < count; n++) items[n] = n * n;
    for (int n = 0; n < count; n++) sum += items[(n + in[I]) % count];
    out[I] = sum;
}

__device__ __noinline__ int from_the_other_end(int x) {
    __shared__ int items[BLOCK];
    __syncthreads();
    items[T] = x;
    __syncthreads();
    return items[BLOCK - 1 - T];
}
KERNEL(barriers_in_a_function) { out[I] = from_the_other_end(from_the_other_end(in[I]) + T); }

__device__ __noinline__ int read_any(const int* p) { return *p + 1000 * __isShared(p); }
KERNEL(generic_pointers) {
    __shared__ int shared[BLOCK];
    int local = 7;
    shared[T] = 9;
    out[I] = read_any(T % 3 == 0 ? in + I : T % 3 == 1 ? shared + T : &local);
}

KERNEL(wide_integers) {
    __int128 big = (__int128(in[I]) << 90) + 12345;
    out[I] = int(big / (in[I] + 77) % 1000003);
}

KERNEL(copies) {
    struct { unsigned low : 3, high : 9; char text[13]; } a, b;
    memset(&a, 0, sizeof a);
    a.low = in[I], a.high = in[I] >> 1, a.text[in[I] % 13] = 5;
    memcpy(&b, &a, sizeof a);
    out[I] = b.low + 8 * b.high + 10000 * b.text[4];
}

KERNEL(printing) {
    if (T < 2) printf("%d|%5.2f|%-4s|%c|%llx|%*d|%%\n", I, I / 8.0f, words[T], 'a' + T, 1ull << 40, 3, T);
    if (I == 0) out[0] = printf("done\n") + 10 * printf("%s %d\n", "é", -1);
}

KERNEL(asserting) { assert(I != 130 && "not this one"); }
