// The ways to combine the values of all cells. `of` takes numbers, or vectors of them.

#include <limits>

namespace graphdh {

struct Sum {
    template <class T>
    static constexpr T neutral = 0;

    template <class V>
    static V of(V a, V b) { return a + b; }
};

struct Product {
    template <class T>
    static constexpr T neutral = 1;

    template <class V>
    static V of(V a, V b) { return a * b; }
};

// Like fmin and fmax, these two pass over a NaN. Under fast math that test is compiled away.
struct Least {
    template <class T, class Limits = std::numeric_limits<T>>
    static constexpr T neutral = Limits::has_infinity ? Limits::infinity() : Limits::max();

    template <class V>
    static V of(V a, V b) { return b != b ? a : a < b ? a : b; }
};

struct Greatest {
    template <class T, class Limits = std::numeric_limits<T>>
    static constexpr T neutral = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();

    template <class V>
    static V of(V a, V b) { return b != b ? a : a > b ? a : b; }
};

}  // namespace graphdh
