// What NVRTC has built in, for the host. A launch is a loop over its blocks and their threads.

#define __CUDACC__
#define __CUDA_ARCH__ 800
#define __global__ __attribute__((visibility("default")))
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // One block runs at a time.

using size_t = decltype(sizeof 0);

struct dim3 {
    unsigned x, y, z;
};
static dim3 gridDim, blockDim, blockIdx, threadIdx;
constexpr int warpSize = 32;

// ---- Arithmetic

#define GRAPHDH_MATH(F)                                                                      \
    template <class... T> double F(double x, T... y) { return __builtin_##F(x, y...); }      \
    template <class... T> float F##f(float x, T... y) { return __builtin_##F##f(x, y...); }  \
    template <class... T> float F(float x, T... y) { return F##f(x, y...); }                 \
    template <class... T> double F(int x, T... y) { return F(double(x), y...); }
GRAPHDH_MATH(exp) GRAPHDH_MATH(exp2) GRAPHDH_MATH(expm1) GRAPHDH_MATH(pow)
GRAPHDH_MATH(log) GRAPHDH_MATH(log2) GRAPHDH_MATH(log10) GRAPHDH_MATH(log1p)
GRAPHDH_MATH(sin) GRAPHDH_MATH(cos) GRAPHDH_MATH(tan) GRAPHDH_MATH(atan2)
GRAPHDH_MATH(asin) GRAPHDH_MATH(acos) GRAPHDH_MATH(atan) GRAPHDH_MATH(erf)
GRAPHDH_MATH(sinh) GRAPHDH_MATH(cosh) GRAPHDH_MATH(tanh) GRAPHDH_MATH(fma)
GRAPHDH_MATH(sqrt) GRAPHDH_MATH(cbrt) GRAPHDH_MATH(hypot) GRAPHDH_MATH(copysign)
GRAPHDH_MATH(floor) GRAPHDH_MATH(ceil) GRAPHDH_MATH(round) GRAPHDH_MATH(trunc) GRAPHDH_MATH(rint)
GRAPHDH_MATH(fabs) GRAPHDH_MATH(fmin) GRAPHDH_MATH(fmax) GRAPHDH_MATH(fmod)

template <class T> T abs(T x) { return x < 0 ? -x : x; }
template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> T __ldg(const T *address) { return *address; }
inline float rsqrtf(float x) { return rsqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fsqrt_rn(float x) { return sqrt(x); }
inline float __frsqrt_rn(float x) { return rsqrt(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
extern "C" int printf(const char *, ...);

// ---- Atomics. One thread runs at a time.

template <class T, class U> T atomicExch(T *address, U value) {
    const T old = *address;
    *address = value;
    return old;
}
template <class T, class U> T atomicAdd(T *at, U term) { return atomicExch(at, *at + T(term)); }
template <class T, class U, class V> T atomicCAS(T *at, U expected, V value) {
    return atomicExch(at, *at == T(expected) ? T(value) : *at);
}
// CUDA has these for integers only.
#define GRAPHDH_INTEGER_ATOMICS(T)                                               \
    inline T atomicSub(T *at, T term) { return atomicExch(at, *at - term); }     \
    inline T atomicMin(T *at, T other) { return atomicExch(at, min(*at, other)); } \
    inline T atomicMax(T *at, T other) { return atomicExch(at, max(*at, other)); }
GRAPHDH_INTEGER_ATOMICS(int) GRAPHDH_INTEGER_ATOMICS(unsigned)
GRAPHDH_INTEGER_ATOMICS(long long) GRAPHDH_INTEGER_ATOMICS(unsigned long long)
inline void __threadfence() {}

// ---- Threads that wait for each other. Each then needs a stack of its own: see threads.hpp.

namespace graphdh_host {

using Barrier = void (*)(bool for_warp);
using Thread = void (*)(void *context, unsigned number, Barrier);
using Scheduler = void (*)(unsigned count, Thread, void *context);

static Barrier barrier;
static bool has_barriers;
// It is instantiated, and so sets the flag as the library loads, only if a kernel can wait.
template <class> static const bool uses_barriers = has_barriers = true;

template <class T> void wait(bool for_warp) {
    const dim3 own = threadIdx;
    if (uses_barriers<T>) barrier(for_warp);
    threadIdx = own;
}

inline unsigned thread_number() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

template <class T> T from_lane(T value, unsigned lane) {
    static T values[1024];
    const unsigned own = thread_number(), other = own - own % warpSize + lane;
    values[own] = value;
    wait<T>(true);
    if (lane < warpSize && other < blockDim.x * blockDim.y * blockDim.z) value = values[other];
    wait<T>(true);
    return value;
}

inline unsigned lane() { return thread_number() % warpSize; }

}  // namespace graphdh_host

template <class T = void> void __syncthreads() { graphdh_host::wait<T>(false); }
template <class T = void> void __syncwarp(unsigned = ~0u) { graphdh_host::wait<T>(true); }
template <class T> T __shfl_sync(unsigned, T value, int lane) {
    return graphdh_host::from_lane(value, lane);
}
template <class T> T __shfl_xor_sync(unsigned, T value, int bits) {
    return graphdh_host::from_lane(value, graphdh_host::lane() ^ bits);
}
template <class T> T __shfl_down_sync(unsigned, T value, unsigned distance) {
    return graphdh_host::from_lane(value, graphdh_host::lane() + distance);
}

// ---- Launching

namespace graphdh_host {

template <class Run> void run_grid(Scheduler scheduler, Run run) {
    const Thread thread = [](void *context, unsigned number, Barrier its_barrier) {
        const unsigned row = number / blockDim.x;
        barrier = its_barrier;
        threadIdx = {number % blockDim.x, row % blockDim.y, row / blockDim.y};
        (*static_cast<Run *>(context))();
    };
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
                if (scheduler) scheduler(blockDim.x * blockDim.y * blockDim.z, thread, &run);
                else
                    for (threadIdx.z = 0; threadIdx.z < blockDim.z; ++threadIdx.z)
                        for (threadIdx.y = 0; threadIdx.y < blockDim.y; ++threadIdx.y)
                            for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) run();
}

template <class T> T unpacked(const char *&bytes) {
    T value;
    __builtin_memcpy(&value, bytes, sizeof(T));
    bytes += sizeof(T);
    return value;
}

template <auto kernel, class... T> void launch(void (*)(T...), const char *bytes, Scheduler with) {
    struct InOrder {  // Unlike a call's arguments, those in braces are evaluated from the left.
        InOrder(Scheduler with, T... values) { run_grid(with, [&] { kernel(values...); }); }
    };
    InOrder{with, unpacked<T>(bytes)...};
}

template <class T> constexpr int kind = __is_class(T) || __is_union(T) ? 's' : 'i';
template <class T> constexpr int kind<T *> = 'p';
template <> constexpr int kind<float> = 'f';
template <> constexpr int kind<double> = 'f';
#ifdef __FLT16_MANT_DIG__
template <> constexpr int kind<_Float16> = 'f';
#endif

// Their number, and then the kind and the size of each.
template <class... T> const void *parameters(void (*)(T...)) {
    static const struct {
        int count, each[sizeof...(T) + 1][2];
    } described{sizeof...(T), {{kind<T>, sizeof(T)}...}};
    return &described;
}

}  // namespace graphdh_host

#define GRAPHDH_ENTRY(...)                                                           \
    extern "C" __global__ const void *graphdh_parameters() {                         \
        return graphdh_host::parameters(__VA_ARGS__);                                \
    }                                                                                \
    extern "C" __global__ int graphdh_has_barriers() {                               \
        return graphdh_host::has_barriers;                                           \
    }                                                                                \
    extern "C" __global__ void graphdh_launch(const char *bytes, const dim3 *sizes,  \
                                              graphdh_host::Scheduler scheduler) {   \
        gridDim = sizes[0], blockDim = sizes[1];                                     \
        graphdh_host::launch<__VA_ARGS__>(__VA_ARGS__, bytes, scheduler);            \
    }
