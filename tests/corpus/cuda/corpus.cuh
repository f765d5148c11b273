// Every kernel runs on 2 blocks of 128 threads, with an item of `in` and of `out` for each.
#pragma once
#define KERNEL(name) extern "C" __global__ void name(const int* in, int* out)
#define T (int(threadIdx.x))
#define I (int(blockIdx.x * blockDim.x + threadIdx.x))
constexpr int BLOCK = 128, SIZE = 256;
