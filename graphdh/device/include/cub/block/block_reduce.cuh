// CUB's reduction over a block, for kernels on the simulated device.
#pragma once

namespace cub {

enum BlockReduceAlgorithm {
    BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
    BLOCK_REDUCE_RAKING,
    BLOCK_REDUCE_WARP_REDUCTIONS,
};

template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1>
struct BlockReduce {
    struct TempStorage {
        T values[X * Y * Z];
    } &storage;

    explicit BlockReduce(TempStorage &storage) : storage(storage) {}

    // Only the first thread gets the result.
    template <class Operation>
    T Reduce(T value, Operation operation) {
        const unsigned own = graphdh_host::thread_number();
        storage.values[own] = value;
        __syncthreads<T>();
        for (int other = 1; own == 0 && other < X * Y * Z; ++other)
            value = operation(value, storage.values[other]);
        __syncthreads<T>();
        return value;
    }
};

}  // namespace cub
