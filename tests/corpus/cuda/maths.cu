// The maths library. Most kernels give 1000 times a sum of functions.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include "corpus.cuh"

template <class Real> __device__ int elementary(Real x) {
    return 1000 * (sin(x) + cos(x * 1048576) + tan(x / 8) + exp(-x) + log1p(x) + pow(x, Real(1.5)) +
                   atan2(x, Real(3)) + tanh(x) + cbrt(x) + asinh(x) + hypot(x, Real(2)));
}
template <class Real> __device__ int special(Real x) {
    return 1000 * (erf(x) + erfc(x / 2) + lgamma(x + 1) + tgamma(x / 4 + 1) + fmod(x * 64, Real(7)) +
                   remainder(x * 8, Real(3)) + ldexp(x, 2) + round(x) + exp2(x) + log10(x + 1));
}
KERNEL(elementary_f32) { out[I] = elementary(in[I] / 128.0f); }
KERNEL(elementary_f64) { out[I] = elementary(in[I] / 128.0); }
KERNEL(special_f32) { out[I] = special(in[I] / 128.0f); }
KERNEL(special_f64) { out[I] = special(in[I] / 128.0); }

// Such arguments take the slow path, which is a function with a table and a local array.
KERNEL(huge_angles) { out[I] = 1000 * (sin(ldexp(double(in[I]), 200)) + cosf(ldexpf(in[I], 60))); }

KERNEL(inverses) {
    double x = in[I] / 1024.0;
    out[I] = 1000 * (erf(erfinv(x)) + normcdf(normcdfinv(x / 2 + 0.1)) + sinpi(x) + rsqrt(x + 1));
}

KERNEL(fast) {
    float x = in[I] / 128.0f;
    out[I] = 1000 * (__sinf(x) + __expf(-x) + __logf(x + 1) + __fdividef(x, 3) + __saturatef(x));
}

KERNEL(narrow_floats) {
    int x = in[I] % 16;
    __half2 h = __hfma2(__floats2half2_rn(x, 1), __float2half2_rn(2), __float2half2_rn(1));
    __nv_bfloat16 b = __hmax(__float2bfloat16(x), __float2bfloat16(4)) * __float2bfloat16(8);
    out[I] = int(__low2float(h) + __high2float(h) + float(b) + float(__nv_fp8_e4m3(float(x)))) +
             __half2int_rn(hsqrt(__int2half_rn(x * x)) + __hdiv(__int2half_rn(3 * x), __int2half_rn(3)));
}

KERNEL(integer_intrinsics) {
    unsigned x = in[I];
    out[I] = __clz(x) + __ffs(x) + (__brev(x) >> 24) + __umulhi(x, 1u << 30) + __byte_perm(x, 0, 0x4441) +
             __funnelshift_r(0, x, 31) + __usad(x, 500, 0) + __vaddus4(x, 0xF0) + __dp4a(x, 0x0101u, 0u) +
             __vabsdiffu2(x, 100) + __vmaxu4(x, 0x0180);
}
