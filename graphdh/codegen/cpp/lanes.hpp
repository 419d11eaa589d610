// Vectors of neighbouring cells, for kernels that are plain arithmetic.

#include <utility>

namespace graphdh {

#ifdef __AVX__
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

template <class T, int lanes>
struct Lanes {
    static constexpr int count = lanes;
    using Element = T;
    typedef T Value __attribute__((vector_size(lanes * sizeof(T))));
    typedef Value Unaligned __attribute__((aligned(sizeof(T))));

    static Value load(const T *from) { return *reinterpret_cast<const Unaligned *>(from); }

    // Subtracting zero gives a scalar to every lane.
    template <class ScalarOrVector>
    static void store(T *to, ScalarOrVector value) {
        *reinterpret_cast<Unaligned *>(to) = value - Value{};
    }

    // The lanes from the `first` on, of `a` followed by `b`.
    template <int first, int... lane>
    static Value window(Value a, Value b, std::integer_sequence<int, lane...>) {
        return Value{(first + lane < lanes ? a : b)[(first + lane) % lanes]...};
    }
};

template <class T>
struct Lanes<T, 1> {
    static constexpr int count = 1;
    using Element = T;
    using Value = T;

    static T load(const T *from) { return *from; }
    static void store(T *to, T value) { *to = value; }
};

// The values at offsets 0 to `span` along a row, for one load at each step. Loads that straddle
// cache lines are what bounds a small stencil.
template <class Lanes, int span>
class Line {
public:
    using Value = typename Lanes::Value;

    explicit Line(const typename Lanes::Element *start) : next_(start) {
        if constexpr (slides) newer_ = window<span>(Lanes::load(start), Lanes::load(start));
    }

    void advance() {
        if constexpr (slides) older_ = std::exchange(newer_, Lanes::load(next_ + span));
        next_ += Lanes::count;
    }

    template <int offset>
    Value at() const {
        if constexpr (slides) return window<Lanes::count - span + offset>(older_, newer_);
        else return Lanes::load(next_ - Lanes::count + offset);
    }

private:
    static constexpr bool slides = Lanes::count > 1 && span <= Lanes::count;

    template <int first>
    static Value window(Value a, Value b) {
        return Lanes::template window<first>(a, b, std::make_integer_sequence<int, Lanes::count>());
    }

    const typename Lanes::Element *next_;
    Value older_{}, newer_{};
};

// Calls visit(lanes, start, stop) for the pieces of a row, and visits each cell once.
template <class T, class Visit>
void along_row(Index start, Index stop, Visit visit) {
    constexpr Index count = vector_bytes / sizeof(T);
    const Index whole = start + (stop - start) / count * count;
    if (start < whole) visit(Lanes<T, count>(), start, whole);
    if (whole < stop) visit(Lanes<T, 1>(), whole, stop);
}

// Likewise, but the vectors at the ends may overlap the others. Those are then aligned in the array
// that has the row's first cell at `first`, if that is given.
template <class T, class Visit>
void along_row_overlapping(const T *first, Index start, Index stop, Visit visit) {
    constexpr Index count = vector_bytes / sizeof(T);
    const Index from = start + -reinterpret_cast<std::uintptr_t>(first) / sizeof(T) % count;
    const Index to = from + (stop - from) / count * count;
    if (stop - start < 2 * count) return along_row<T>(start, stop, visit);
    const Range pieces[]{{start, start + count}, {from, to}, {stop - count, stop}};
    const int first_piece = start < from ? 0 : 1, last_piece = to < stop ? 2 : 1;
    _Pragma("GCC unroll 1") for (int n = first_piece; n <= last_piece; ++n)
        visit(Lanes<T, count>(), pieces[n].start, pieces[n].stop);
}

}  // namespace graphdh
