// As much of the CUDA runtime as an exported file uses, on the CPU. on_cpu.cpp has the rest.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define CUDART_CB

struct dim3 {
    unsigned x, y, z;
};
inline dim3 gridDim, blockDim, blockIdx, threadIdx;

template <class T>
void atomicAdd(T *sum, T term) {
    *sum += term;
}
template <class T>
T atomicCAS(T *address, T expected, T value) {
    T old;
    std::memcpy(&old, address, sizeof old);
    if (old == expected) std::memcpy(address, &value, sizeof value);
    return old;
}
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice, cudaMemoryTypeManaged };

struct cudaPointerAttributes {
    cudaMemoryType type;
};

struct cudaKernelNodeParams {
    void *func;
    dim3 gridDim, blockDim;
    void **kernelParams;
};

struct cudaHostNodeParams {
    void (*fn)(void *);
    void *userData;
};

struct CpuNode {
    const char *kind;
    std::vector<std::size_t> after;
    std::function<void()> run;
    std::size_t number;
};

using cudaStream_t = void *;
using cudaGraphNode_t = CpuNode *;
using cudaGraph_t = std::vector<CpuNode *> *;
using cudaGraphExec_t = std::vector<CpuNode> *;

const char *cudaGetErrorString(cudaError_t);
cudaError_t cudaMalloc(void **, std::size_t);
cudaError_t cudaFree(void *);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *, const void *);
cudaError_t cudaMemcpy(void *, const void *, std::size_t, cudaMemcpyKind);
cudaError_t cudaStreamCreate(cudaStream_t *);
cudaError_t cudaStreamDestroy(cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaGraphCreate(cudaGraph_t *, unsigned);
cudaError_t cudaGraphDestroy(cudaGraph_t);
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t *, cudaGraph_t, const cudaGraphNode_t *,
                                   std::size_t, const cudaKernelNodeParams *);
cudaError_t cudaGraphAddHostNode(cudaGraphNode_t *, cudaGraph_t, const cudaGraphNode_t *,
                                 std::size_t, const cudaHostNodeParams *);
cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t *, cudaGraph_t, const cudaGraphNode_t *,
                                     std::size_t, void *, const void *, std::size_t,
                                     cudaMemcpyKind);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *, cudaGraph_t, unsigned long long);
cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t, cudaGraphNode_t,
                                             const cudaKernelNodeParams *);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t);
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t);
