// What a stage passes to a kernel, on the host or on a GPU.

#ifndef GRAPHDH_HAS_NO_HEADERS
#include <cstdint>
#endif

#define RESTRICT __restrict__
#if defined(__CUDACC__) || defined(__HIPCC__) || defined(__HIPCC_RTC__)
#define GRAPHDH_ANYWHERE __host__ __device__
#else
#define GRAPHDH_ANYWHERE
#endif

namespace graphdh {

using Index = int64_t;

union Scalar {
    double real;
    Index integer;
};

// Converts to the pointer that a kernel takes.
struct Address {
    char *bytes;
    template <class T>
    GRAPHDH_ANYWHERE operator T *() const {
        return reinterpret_cast<T *>(bytes);
    }
};

GRAPHDH_ANYWHERE inline Index least(Index a, Index b) { return a < b ? a : b; }

}  // namespace graphdh
