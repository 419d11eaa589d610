// Vectors of neighbouring cells. Each operation does in every lane what C does for one cell.

#include <type_traits>
#include <utility>

namespace graphdh {

#ifdef __AVX__
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

template <class T, int lanes>
struct Vector {
    typedef T Value __attribute__((vector_size(lanes * sizeof(T))));
    typedef Value Unaligned __attribute__((aligned(sizeof(T))));
};

template <class T>
struct Vector<T, 1> {
    using Value = T;
    using Unaligned = T;
};

// Wherever it takes a vector, a scalar stands for the same value in all lanes.
template <int lanes>
struct Lanes {
    static constexpr int count = lanes;

    // As in C, small integers are computed as ints.
    template <class T>
    using Of = typename Vector<decltype(+T()), lanes>::Value;

    // A condition: in a vector, all bits of a lane are set where it holds.
    using Flag = std::conditional_t<lanes * 8 == vector_bytes, std::int64_t, std::int32_t>;
    using Mask = std::conditional_t<lanes == 1, bool, Of<Flag>>;

    template <class T, class From>
    static Of<T> as(From value) {
        if constexpr (std::is_arithmetic_v<From>) return T(value) - Of<T>{};
        else if constexpr (sizeof(T) < sizeof(int)) return truncated<T>(as<int>(value), 0);
        else if constexpr (sizeof(T) > sizeof value[0]) return widened<T>(value, all_lanes());
        else return __builtin_convertvector(value, Of<T>);
    }

    // `first`, `first + 1`, and so on.
    template <class T>
    static Of<T> ramp(Index first) {
        return T(first) + built<T>([](int lane) { return T(lane); });
    }

    template <class T>
    static Of<T> load(const T *from) {
        if constexpr (lanes == 1 || sizeof(T) >= sizeof(int)) {
            return *reinterpret_cast<const typename Vector<T, lanes>::Unaligned *>(from);
        } else {
            // GCC would load small integers one by one. So each lane takes the word that holds its own.
            constexpr int size = sizeof(T), in_word = 4 / size;
            std::int32_t words[(lanes * size + 3) / 4]{};
            __builtin_memcpy(words, from, lanes * size);
            const auto below = built<int>([](int n) { return n % in_word * 8 * size; });
            return truncated<T>(built<int>([&](int n) { return words[n / in_word]; }), below);
        }
    }

    template <class T>
    static Of<T> load(const T *from, Index stride) {
        return built<T>([=](int lane) { return from[lane * stride]; });
    }

    template <class... Stride>
    static Mask load(const bool *from, Stride... stride) {
        return mask(load(reinterpret_cast<const std::uint8_t *>(from), stride...) != 0);
    }

    template <class T, class From>
    static void store(T *to, From value) {
        *reinterpret_cast<typename Vector<T, lanes>::Unaligned *>(to) = stored<T>(as<T>(value));
    }

    // The other cells stay untouched, since another thread may be writing them.
    template <class T, class From>
    static void store(T *to, From value, Index stride, Mask where = mask(true)) {
        if (stride == 1 && !any(where == 0)) return store(to, value);
        _Pragma("GCC unroll 8") for (int n = 0; n < lanes; ++n)
            if (lane(where, n)) to[n * stride] = T(lane(value, n));
    }

    template <class Condition>
    static Mask mask(Condition holds) {
        if constexpr (lanes == 1) return holds;
        else if constexpr (std::is_arithmetic_v<Condition>) return as<Flag>(holds ? -1 : 0);
        else return as<Flag>(holds);
    }

    static bool any(Mask holds) {
#ifdef __AVX__
        if constexpr (lanes > 1) return __builtin_ia32_movmskps256((Vector<float, 8>::Value)holds);
#endif
        Flag found = 0;
        for (int n = 0; n < lanes; ++n) found |= lane(holds, n);
        return found;
    }

    template <class T, class Then, class Otherwise>
    static Of<T> select(Mask holds, Then then, Otherwise otherwise) {
        using Fitting = std::conditional_t<sizeof(+T()) == 8, std::int64_t, std::int32_t>;
        return as<Fitting>(holds) ? as<T>(then) : as<T>(otherwise);
    }

    // The compiler turns this loop into one instruction, or into one call of the vector math
    // library, wherever the kernel's flags allow the rounding of those.
    template <class Function, class Value, class... More>
    static Value each(Function function, Value x, More... more) {
        if constexpr (lanes == 1) {
            return function(x, more...);
        } else {
            Value result;
            _Pragma("GCC unroll 1") for (int n = 0; n < lanes; ++n)
                result[n] = function(x[n], lane(more, n)...);
            return result;
        }
    }

    template <class Reduction, class T>
    static T reduced(T total, Of<T> values) {
        for (int n = 0; n < lanes; ++n) total = Reduction::of(total, T(lane(values, n)));
        return total;
    }

    // Of `b` and the lower half of `a`.
    static Of<std::uint64_t> wide_product(Of<std::uint64_t> a, std::uint32_t b) {
#ifdef __AVX2__
        using Halves = Vector<int, 8>::Value;
        if constexpr (lanes == 4)
            return (Of<std::uint64_t>)__builtin_ia32_pmuludq256((Halves)a, (Halves)as<std::uint64_t>(b));
#endif
        return (a & 0xFFFFFFFF) * std::uint64_t{b};
    }

    // The vector that has value(n) in lane n.
    template <class T, class Value>
    static Of<T> built(Value value) {
        return built<T>(value, all_lanes());
    }

    // The lanes from the `first` on, of `a` followed by `b`.
    template <int first, class Value, int... n>
    static Value window(Value a, Value b, std::integer_sequence<int, n...>) {
        return Value{(first + n < lanes ? a : b)[(first + n) % lanes]...};
    }

    using all_lanes = std::make_integer_sequence<int, lanes>;

private:
    // Each lane's bits from `below` on, as a small integer.
    template <class T, class Shift>
    static Of<int> truncated(Of<int> words, Shift below) {
        constexpr int spare = 32 - 8 * sizeof(T);
        if constexpr (std::is_signed_v<T>) return (Of<int>)((Of<unsigned>)(words >> below) << spare) >> spare;
        else return words >> below & ((1 << (32 - spare)) - 1);
    }

    // GCC makes one instruction of this, and four of __builtin_convertvector.
    template <class T, class From, int... n>
    static Of<T> widened(From value, std::integer_sequence<int, n...>) {
        return Of<T>{T(value[n])...};
    }

    template <class T>
    using Stored = typename Vector<T, lanes>::Value;

    template <class T, class From>
    static Stored<T> stored(From value) {
        if constexpr (lanes == 1) return T(value);
        else return __builtin_convertvector(value, Stored<T>);
    }

    template <class Value>
    static auto lane(const Value &values, [[maybe_unused]] int n) {
        if constexpr (std::is_arithmetic_v<Value>) return values;
        else return values[n];
    }

    template <class T, class Value, int... n>
    static Of<T> built(Value value, std::integer_sequence<int, n...>) {
        return Of<T>{value(n)...};
    }
};

// The values at offsets 0 to `span` along a row, for one load at each step. Loads that straddle
// cache lines are what bounds a small stencil.
template <class Lanes, class T, int span>
class Line {
public:
    using Value = typename Lanes::template Of<T>;

    explicit Line(const T *start) : next_(start) {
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
        return Lanes::template window<first>(a, b, typename Lanes::all_lanes());
    }

    const T *next_;
    Value older_{}, newer_{};
};

// Calls visit(lanes, start, stop) for the pieces of a row, and visits each cell once. `bytes` is
// the size of the widest value that a cell computes.
template <int bytes, class Visit>
void along_row(Index start, Index stop, Visit visit) {
    constexpr Index count = vector_bytes / bytes;
    const Index whole = start + (stop - start) / count * count;
    if (start < whole) visit(Lanes<count>(), start, whole);
    if (whole < stop) visit(Lanes<1>(), whole, stop);
}

// Likewise, but the vectors at the ends may overlap the others. Those are then aligned in the array
// of such values that has the row's first cell at `first`, if that is given.
template <int bytes, class Visit>
void along_row_overlapping(const void *first, Index start, Index stop, Visit visit) {
    constexpr Index count = vector_bytes / bytes;
    const Index from = start + -reinterpret_cast<std::uintptr_t>(first) / bytes % count;
    const Index to = from + (stop - from) / count * count;
    if (stop - start < 2 * count) return along_row<bytes>(start, stop, visit);
    const Range pieces[]{{start, start + count}, {from, to}, {stop - count, stop}};
    const int first_piece = start < from ? 0 : 1, last_piece = to < stop ? 2 : 1;
    _Pragma("GCC unroll 1") for (int n = first_piece; n <= last_piece; ++n)
        visit(Lanes<count>(), pieces[n].start, pieces[n].stop);
}

}  // namespace graphdh
