// What the threads of one launch do: visit a box of cells or a list, or copy some cells.
// It includes no header, since NVRTC has none.

#if defined(__NVCC__) || defined(__CUDACC_RTC__)
#pragma nv_diag_suppress declared_but_not_referenced  // As some of lbmpy's tables are.
#endif

namespace graphdh {

struct Axis {
    Index start, stop, step;
};

__device__ inline Index first_on(Axis axis, unsigned block, unsigned size, unsigned thread) {
    return axis.start + axis.step * (Index(block) * size + thread);
}

// For a grid that has a thread for each cell.
template <class Visit>
__device__ __forceinline__ void for_own_cell(Axis x, Axis y, Axis z, Visit visit) {
    const Index i = first_on(x, blockIdx.x, blockDim.x, threadIdx.x);
    const Index j = first_on(y, blockIdx.y, blockDim.y, threadIdx.y);
    const Index k = first_on(z, blockIdx.z, blockDim.z, threadIdx.z);
    if (i < x.stop && j < y.stop && k < z.stop) visit(i, j, k);
}

// For a grid of any size. Only its x counts.
template <class Visit>
__device__ __forceinline__ void for_along(Axis x, Visit visit) {
    const Index stride = x.step * gridDim.x * blockDim.x;
    for (Index i = first_on(x, blockIdx.x, blockDim.x, threadIdx.x); i < x.stop; i += stride)
        visit(i);
}

// For a grid of any size.
template <class Visit>
__device__ __forceinline__ void for_cells(Axis x, Axis y, Axis z, Visit visit) {
    for (Index k = first_on(z, blockIdx.z, blockDim.z, threadIdx.z); k < z.stop;
         k += z.step * gridDim.z * blockDim.z)
        for (Index j = first_on(y, blockIdx.y, blockDim.y, threadIdx.y); j < y.stop;
             j += y.step * gridDim.y * blockDim.y)
            for_along(x, [&](Index i) { visit(i, j, k); });
}

// ---- Reductions. A thread gathers a total over its cells, and then hands that in.

__device__ inline unsigned long long bits_of(double value) { return __double_as_longlong(value); }
__device__ inline int bits_of(float value) { return __float_as_int(value); }
__device__ inline double value_of(unsigned long long bits) { return __longlong_as_double(bits); }
__device__ inline float value_of(int bits) { return __int_as_float(bits); }

// Sets *result to update(*result), atomically. CUDA has that built in only for sums.
template <class T, class Update>
__device__ void hand_in(T *result, Update update) {
    using Bits = decltype(bits_of(*result));
    for (Bits seen = bits_of(*result), assumed = ~seen; seen != assumed;) {
        assumed = seen;
        const Bits wanted = bits_of(update(value_of(assumed)));
        if (wanted != assumed) seen = atomicCAS(reinterpret_cast<Bits *>(result), assumed, wanted);
    }
}

// ---- Copies

// Cell (i, j, k) of a box, slowest axis first, is at offset + i * stride[0] + ... bytes.
struct Place {
    Index offset, stride[3];
};

struct Move {
    Index size[3];
    Index bytes;  // Per cell.
    Place target, source;
};

GRAPHDH_ANYWHERE inline Index cells_in(const Move &move) {
    return move.size[0] * move.size[1] * move.size[2];
}

// Copies the n-th cell of a move. Every size and place is a multiple of a Word.
template <class Word>
GRAPHDH_ANYWHERE void move_cell(const Move &move, Index n, char *target, const char *source) {
    const Index row = n / move.size[2];
    const Index at[3]{row / move.size[1], row % move.size[1], n % move.size[2]};
    target += move.target.offset;
    source += move.source.offset;
    for (int axis = 0; axis < 3; ++axis) {
        target += at[axis] * move.target.stride[axis];
        source += at[axis] * move.source.stride[axis];
    }
    for (Index byte = 0; byte < move.bytes; byte += sizeof(Word))
        *reinterpret_cast<Word *>(target + byte) = *reinterpret_cast<const Word *>(source + byte);
}

// Along x.
template <class Word>
__device__ void move_on_device(const Move move, char *target, const char *source) {
    for_along({0, cells_in(move), 1}, [&](Index n) { move_cell<Word>(move, n, target, source); });
}

}  // namespace graphdh
