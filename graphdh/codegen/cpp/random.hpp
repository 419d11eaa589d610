// Philox 4x32-10 (Salmon et al., 2011), with the numbers in (0, 1) that pystencils makes of its bits.
// It includes no header, so that it also compiles where CUDA has none.

namespace graphdh {

// Two doubles, or four floats.
template <class T, class Value = T>
struct Draw {
    Value numbers[16 / sizeof(T)];
    GRAPHDH_ANYWHERE Value operator[](int64_t n) const { return numbers[n]; }
};

// The arithmetic of one cell. `Lanes` has that of a vector of them.
struct OneWord {
    template <class T>
    using Of = T;

    GRAPHDH_ANYWHERE static uint64_t wide_product(uint64_t a, uint32_t b) {
        return uint64_t{uint32_t(a)} * b;
    }

    template <class T, class From>
    GRAPHDH_ANYWHERE static T as(From value) {
        return T(value);
    }
};

// Each of the four words of the state is the lower half of 64 bits, whose upper half is ignored.
template <class T, class Words = OneWord, class A, class B, class C, class D>
GRAPHDH_ANYWHERE Draw<T, typename Words::template Of<T>> philox(A first, B second, C third, D fourth,
                                                                uint32_t key0, uint32_t key1) {
    using Word = typename Words::template Of<uint64_t>;
    Word state[]{Words::template as<uint64_t>(first), Words::template as<uint64_t>(second),
                 Words::template as<uint64_t>(third), Words::template as<uint64_t>(fourth)};
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
    for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
        const Word low = Words::wide_product(state[0], 0xD2511F53);
        const Word high = Words::wide_product(state[2], 0xCD9E8D57);
        state[0] = (high >> 32) ^ state[1] ^ uint64_t{key0};
        state[2] = (low >> 32) ^ state[3] ^ uint64_t{key1};
        state[1] = high, state[3] = low;
    }
    Draw<T, typename Words::template Of<T>> draw;
    for (unsigned n = 0; n < 16 / sizeof(T); ++n) {
        if constexpr (sizeof(T) == 4) {
            const auto bits = Words::template as<uint32_t>(state[n]);
            draw.numbers[n] = Words::template as<T>(bits) * 0x1p-32f + 0x1p-33f;
        } else {
            // 53 bits, in two pieces, since AVX2 converts no wider integers.
            const Word bits = (state[2 * n] & 0xFFFFFFFF) ^ (state[2 * n + 1] & 0xFFFFFFFF) << 21;
            const auto upper = Words::template as<T>(Words::template as<int32_t>(bits >> 26));
            const auto lower = Words::template as<T>(Words::template as<int32_t>(bits & 0x3FFFFFF));
            draw.numbers[n] = upper * 0x1p-27 + (lower * 0x1p-53 + 0x1p-54);
        }
    }
    return draw;
}

}  // namespace graphdh
