// What the threads of one node do: visit a box of cells, or copy some.

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#define RESTRICT __restrict__
#ifdef __NVCC__
#pragma nv_diag_suppress declared_but_not_referenced  // As some of lbmpy's tables are.
#endif

namespace graphdh {

using Index = std::int64_t;

union Scalar {
    double real;
    Index integer;
};

// The one argument of every node.
struct Call {
    char *memory[graphdh_buffer_count];  // Each buffer's first cell.
    Scalar scalars[graphdh_scalar_count];
};

// Converts to the pointer that a kernel takes.
struct Address {
    char *bytes;
    template <class T>
    __host__ __device__ operator T *() const {
        return reinterpret_cast<T *>(bytes);
    }
};

inline Index least(Index a, Index b) { return a < b ? a : b; }

struct Axis {
    Index start, stop, step;
};

// A thread for each x. CUDA limits a grid along y and z, so a thread may take several of those.
template <class Visit>
__device__ __forceinline__ void for_cells(Axis x, Axis y, Axis z, Visit visit) {
    const Index i = x.start + x.step * (Index(blockIdx.x) * blockDim.x + threadIdx.x);
    if (i >= x.stop) return;
    for (Index k = z.start + z.step * (Index(blockIdx.z) * blockDim.z + threadIdx.z); k < z.stop;
         k += z.step * gridDim.z * blockDim.z)
        for (Index j = y.start + y.step * (Index(blockIdx.y) * blockDim.y + threadIdx.y);
             j < y.stop; j += y.step * gridDim.y * blockDim.y)
            visit(i, j, k);
}

// Cell (i, j, k) of a box, slowest axis first, is at offset + i * stride[0] + ... bytes.
struct Place {
    Index offset, stride[3];
};

struct Move {
    Index size[3];
    Index bytes;  // Per cell.
    Place target, source;
};

// Copies the n-th cell of a move, if it has one. Every size and place is a multiple of a Word.
template <class Word>
__host__ __device__ bool move_cell(const Move &move, Index n, char *target, const char *source) {
    const Index row = n / move.size[2];
    const Index at[3]{row / move.size[1], row % move.size[1], n % move.size[2]};
    if (at[0] >= move.size[0]) return false;
    target += move.target.offset;
    source += move.source.offset;
    for (int axis = 0; axis < 3; ++axis) {
        target += at[axis] * move.target.stride[axis];
        source += at[axis] * move.source.stride[axis];
    }
    for (Index byte = 0; byte < move.bytes; byte += sizeof(Word))
        *reinterpret_cast<Word *>(target + byte) = *reinterpret_cast<const Word *>(source + byte);
    return true;
}

// All at once: cells along x, and moves along y.
template <class Word>
__device__ void move_on_device(const Move *moves, Index count, char *target, const char *source) {
    for_cells({0, INT64_MAX, 1}, {0, count, 1}, {0, 1, 1}, [&](Index n, Index move, Index) {
        move_cell<Word>(moves[move], n, target, source);
    });
}

inline void move_on_host(const Move *moves, Index count, char *target, const char *source) {
    for (const Move *move = moves; move < moves + count; ++move)
        for (Index n = 0; move_cell<char>(*move, n, target, source);) ++n;
}

}  // namespace graphdh
