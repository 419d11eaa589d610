// Stages: the kernel calls and copies of a program, each able to run on a part of its grid.

#ifdef __clang__
#define INDEPENDENT_CELLS _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT_CELLS _Pragma("GCC ivdep")
#endif

namespace graphdh {

struct Range {
    Index start, stop;
};

// One thread's contributions to reductions. Handing each in at once would make the threads fight
// over the result's cache line.
class Totals {
public:
    template <class Reduction, class T>
    void add(T *result, T value) {
        for (Entry *entry = entries_; entry < entries_ + size_; ++entry) {
            if (entry->result != result) continue;
            value = Reduction::of(entry->value<T>(), value);
            return void(__builtin_memcpy(entry->bytes, &value, sizeof value));
        }
        if (size_ == capacity) hand_in();
        entries_[size_] = {result, {}, combine<Reduction, T>};
        __builtin_memcpy(entries_[size_++].bytes, &value, sizeof value);
    }

    // Other threads may do so at the same time.
    void hand_in() {
        for (; size_; --size_) entries_[size_ - 1].hand_in(entries_[size_ - 1]);
    }

private:
    static constexpr int capacity = 16;

    struct Entry {
        void *result;
        char bytes[8];
        void (*hand_in)(const Entry &);

        template <class T>
        T value() const {
            T found;
            __builtin_memcpy(&found, bytes, sizeof found);
            return found;
        }
    };

    template <class Reduction, class T>
    static void combine(const Entry &entry) {
        T *const result = static_cast<T *>(entry.result);
        T before, after;
        __atomic_load(result, &before, __ATOMIC_RELAXED);
        do after = Reduction::of(before, entry.value<T>());
        while (!__atomic_compare_exchange(result, &before, &after, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    }

    Entry entries_[capacity];
    int size_ = 0;
};

// Some indices of the slowest axis, and of the next.
struct Part {
    Range slow, next;
    Totals *totals = nullptr;  // Of the thread that runs it, if the stage has a grid.
};

constexpr Range all{INT64_MIN / 2, INT64_MAX / 2};

// An axis on which index i lies at place (i - origin) mod period, like the cell that it mirrors.
struct Ring {
    Index extent, origin, period;
    Range interior = all;  // On MPI ranks: where a call of lag 0 may run ahead of the messages.
};

// `next.period` is 0 if that axis is never cut.
struct Grid {
    Ring slow, next;
};

// An index list, sorted by cell. Row r of the slowest axis has positions rows[r] to rows[r + 1].
struct List {
    Index row_count;
    const std::int32_t *rows;
    const std::int32_t *next;   // By position: the entry's index along the next axis.
    const std::int32_t *order;  // By position: the entry.
};

// A stage may run at a place once `stage` has run everywhere within `distance` of it.
struct Wait {
    Index stage, distance;
};

struct Stage;

struct Call {
    const Stage *stage;
    char *const *memory;  // Each buffer's first cell.
    const Scalar *scalars;
};

struct Stage {
    void (*run)(const Call &, const Part &);
    Index number;
    const Grid *grid;  // Null if the stage runs whole.
    const Wait *waits;
    Index wait_count;
    const List *list = nullptr;
    const Index *numbers = nullptr;  // Whatever else `run` needs to know.
};

inline Index most(Index a, Index b) { return a < b ? b : a; }

// Those of start, start + step, ... before stop that are in `part`.
inline Range clip(Index start, Index stop, Index step, Range part) {
    const Index skipped = (most(part.start, start) - start + step - 1) / step;
    return {start + skipped * step, least(stop, part.stop)};
}

// Calls visit(range) for the positions of the entries whose cells are in `part`.
template <class Visit>
void for_entries(const List &list, const Part &part, Visit visit) {
    const Range rows = clip(0, list.row_count, 1, part.slow);
    const Index together = part.next.start == all.start ? rows.stop - rows.start : 1;
    for (Index row = rows.start; row < rows.stop; row += together) {
        const Range whole{list.rows[row], list.rows[row + together]};
        const auto first_from = [&](Index index) {
            Range left = whole;
            while (left.start < left.stop) {
                const Index middle = (left.start + left.stop) / 2;
                if (list.next[middle] < index) left.start = middle + 1;
                else left.stop = middle;
            }
            return left.start;
        };
        visit(part.next.start == all.start
                  ? whole
                  : Range{first_from(part.next.start), first_from(part.next.stop)});
    }
}

}  // namespace graphdh
