// Runs a stream of calls on several threads, many time steps in one sweep through memory.
//
// Calls gather in a window. Each gets a lag: the least by which it must trail the calls before it.
// A front then moves round the ring of the slowest axis, and each call works `lag` places behind:
//
//      lag 2        1 1 1 1 2 2 2 2 1 1 1 1 2 2 2 2      Each thread does its own trapezoid (1),
//      lag 1      1 1 1 1 1 1 2 2 1 1 1 1 1 1 2 2        waits for the others, and goes on over
//      lag 0    1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1          the seam (2). The last seam wraps round.
//               |   thread 0    |   thread 1    |
//
// The next axis is swept in the same way, tile by tile. All of it happens in place.
//
// On MPI ranks the window holds messages too. The sweep then leaves out a rim that widens with the
// lag. The rims follow call by call, with the messages in their places between them.

#include <cfenv>
#include <cstdlib>
#include <ctime>

#include <sched.h>
#ifdef _OPENMP
#include <omp.h>
#endif

namespace graphdh {

// None of these changes a result. 0 for `rows` or `tile` means the whole axis.
struct Strategy {
    Index threads;
    Index depth;  // The greatest lag.
    Index rows;   // How far the front moves at a time.
    Index tile;   // The width of a sweep along the next axis.
};

// Cheaper than OpenMP's, and it gives way to a thread that waits for this core.
class Barrier {
public:
    void wait(Index threads) {
        if (threads == 1) return;
        const Index round = __atomic_load_n(&round_, __ATOMIC_RELAXED);
        if (__atomic_add_fetch(&arrived_, 1, __ATOMIC_ACQ_REL) == threads) {
            __atomic_store_n(&arrived_, 0, __ATOMIC_RELAXED);
            __atomic_store_n(&round_, round + 1, __ATOMIC_RELEASE);
        }
        for (Index spins = 0; __atomic_load_n(&round_, __ATOMIC_ACQUIRE) == round; ++spins) {
#if defined(__x86_64__)
            __builtin_ia32_pause();
#endif
            if (spins > 500) sched_yield();
        }
    }

private:
    alignas(64) Index arrived_ = 0;
    Index round_ = 0;
};

// One thread of a team. Every thread submits the same calls.
class Worker {
public:
    const Index thread, threads;
    double seconds = 0;  // In its own trapezoids.

    Worker(Index thread, Index threads, const Strategy &strategy, Barrier &barrier,
           const Shares &shares, Index *lags)
        : thread(thread), threads(threads), strategy_(strategy), barrier_(barrier), shares_(shares),
          lags_(lags), in_order_(threads == 1 && !strategy.rows && !strategy.tile) {}

    // Runs the call, now or later.
    void submit(const Call &call) {
        if (offer(call)) return;
        finish();
        offer(call);
    }

    // Takes the call if it fits in the window, as any does in an empty one.
    bool offer(const Call &call) {
        const Stage &stage = *call.stage;
        if (in_order_ || !stage.grid) {
            if (size_) return false;
            run_whole(call);
            return true;
        }
        if (size_ == capacity || (grid_ && stage.grid != grid_)) return false;
        Index lag = 0;
        for (const Wait *wait = stage.waits; wait < stage.waits + stage.wait_count; ++wait)
            if (lags_[wait->stage]) lag = most(lag, lags_[wait->stage] - 1 + wait->distance);
        const bool seams_meet = threads > 1 && 2 * lag > stage.grid->slow.period / threads;
        if (lag > strategy_.depth || seams_meet) return false;
        window_[size_++] = {call, lag};
        grid_ = stage.grid;
        lags_[stage.number] = most(lags_[stage.number], lag + 1);
        deepest_ = most(deepest_, lag);
        return true;
    }

    // A send that nothing comes before starts at once, and so travels during the sweep.
    void submit_message(const Call &call, bool sends) {
        if (size_ == capacity) finish();
        if (sends && !size_) run_whole(call);
        else window_[size_++] = {call, 0};
    }

    bool idle() const { return size_ == 0; }

    void wait_for_others() { barrier_.wait(threads); }

    // Returns when every thread has run all that was submitted.
    void finish() {
        if (grid_) sweep_tiles(*grid_);
        for (const Entry *entry = window_; entry < window_ + size_; ++entry) {
            if (!entry->call.stage->grid) run_whole(entry->call);
            else if (is_cut(grid_->slow) || is_cut(grid_->next)) run_rim(*grid_, *entry);
        }
        while (size_) lags_[window_[--size_].call.stage->number] = 0;
        deepest_ = 0;
        grid_ = nullptr;
    }

private:
    static constexpr Index capacity = 512;

    struct Entry {
        Call call;
        Index lag;
    };

    void run_whole(const Call &call) {
        if (thread == 0) call.stage->run(call, {all, all, &totals_});
        totals_.hand_in();
        barrier_.wait(threads);
    }

    void sweep_tiles(const Grid &grid) {
        const Index start = shares_.start(thread, threads, grid.slow.period, 2 * deepest_);
        const Index stop = shares_.start(thread + 1, threads, grid.slow.period, 2 * deepest_);
        const Index tile = strategy_.tile < grid.next.period ? strategy_.tile : 0;
        const Index end = tile ? grid.next.period + 2 * deepest_ : 1;
        for (Index edge = 0; edge < end; edge += tile ? tile : end) {
            const Range across = tile ? Range{edge, edge + tile} : all;
            const double before = now();
            sweep(grid, {start, stop}, {start, stop}, across, size_ == 1 && turns_round());
            seconds += now() - before;
            if (deepest_) barrier_.wait(threads);
            sweep(grid, {start, stop}, {stop, stop + 2 * deepest_}, across);
            totals_.hand_in();
            barrier_.wait(threads);
        }
    }

    // The cells of a call that the sweep has left out: two slabs for each axis that is cut.
    void run_rim(const Grid &grid, const Entry &entry) {
        const auto run = [&](Range slow, Range next) {
            if (slow.start < slow.stop && next.start < next.stop)
                entry.call.stage->run(entry.call, {slow, next, &totals_});
        };
        const auto own = [&](Range whole) {
            const Index length = whole.stop - whole.start;
            return Range{whole.start + length * thread / threads,
                         whole.start + length * (thread + 1) / threads};
        };
        const Range slow = interior(grid.slow, entry.lag, {0, grid.slow.extent});
        const Range next = interior(grid.next, entry.lag, {0, grid.next.extent});
        const Range slabs[]{{0, slow.start}, {slow.stop, grid.slow.extent}};
        for (const Range &rows : slabs) {
            if (threads > 1 && grid.next.period) run(rows, own({0, grid.next.extent}));
            else run(own(rows), all);
        }
        run(own(slow), {0, next.start});
        run(own(slow), {next.stop, grid.next.extent});
        totals_.hand_in();
        barrier_.wait(threads);
    }

    static bool is_cut(const Ring &ring) { return ring.interior.start != all.start; }

    // Those of the `indices` at which a call of this lag needs no message.
    static Range interior(const Ring &ring, Index lag, Range indices) {
        if (!is_cut(ring)) return indices;
        const Index start = least(most(ring.interior.start + lag, indices.start), indices.stop);
        return {start, most(least(ring.interior.stop - lag, indices.stop), start)};
    }

    double now() const {
        timespec time{};
        if (threads > 1) clock_gettime(CLOCK_MONOTONIC, &time);
        return time.tv_sec + 1e-9 * time.tv_nsec;
    }

    // A call that is alone in its window may do its rows in any order. Every other one goes
    // backwards, and so begins with the rows that the one before it has left in the cache.
    bool turns_round() const {
        static thread_local bool backwards;
        return threads > 1 && (backwards = !backwards);
    }

    // Moves the front along `path`. A call's share of the ring is `own`, turned by its lag.
    void sweep(const Grid &grid, Range own, Range path, Range across, bool backwards = false) {
        const Index length = path.stop - path.start, rows = strategy_.rows ? strategy_.rows : length;
        for (Index done = 0; done < length; done += rows) {
            const Index front = path.start + (backwards ? (length - 1) / rows * rows - done : done);
            const Range band{front, least(front + rows, path.stop)};
            for (const Entry *entry = window_; entry < window_ + size_; ++entry) {
                const Call &call = entry->call;
                if (!call.stage->grid) continue;
                for_indices(grid.slow, trailing(band, own, entry->lag), [&](Range rows) {
                    const Range slow = interior(grid.slow, entry->lag, rows);
                    const auto run = [&](Range columns) {
                        const Range next = interior(grid.next, entry->lag, columns);
                        if (slow.start < slow.stop && next.start < next.stop)
                            call.stage->run(call, {slow, next, &totals_});
                    };
                    if (across.start == all.start) return run(all);
                    for_indices(grid.next, trailing(across, {0, grid.next.period}, entry->lag), run);
                });
            }
        }
    }

    static Range trailing(Range band, Range own, Index lag) {
        return {most(band.start - lag, own.start + lag), least(band.stop - lag, own.stop + lag)};
    }

    // Calls visit(range) for the indices that lie at `places`: inner cells, and their ghosts.
    template <class Visit>
    static void for_indices(const Ring &ring, Range places, Visit visit) {
        if (places.start >= places.stop) return;
        Index shift = ring.origin;
        while (places.stop + shift > ring.period) shift -= ring.period;
        for (; places.start + shift < ring.extent; shift += ring.period)
            visit({most(places.start + shift, 0), least(places.stop + shift, ring.extent)});
    }

    const Strategy strategy_;
    Barrier &barrier_;
    const Shares &shares_;
    Index *const lags_;  // By stage: 1 + its greatest lag in the window, or 0.
    const bool in_order_;
    Totals totals_;
    Entry window_[capacity];
    Index size_ = 0, deepest_ = 0;
    const Grid *grid_ = nullptr;  // Of the window's calls. Messages have none.
};

inline Index available_threads() {
#ifdef _OPENMP
    return least(omp_get_max_threads(), omp_get_thread_limit());
#else
    return 1;
#endif
}

// Linux may start a thread on its maker's core, and take 30 ms to move it to an idle one.
class CallersCore {
#ifdef __linux__
public:
    void leave() const {
        cpu_set_t allowed;
        if (core_ < 0 || sched_getcpu() != core_) return;
        if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
        cpu_set_t others = allowed;
        CPU_CLR(core_, &others);
        if (sched_setaffinity(0, sizeof others, &others) == 0)
            sched_setaffinity(0, sizeof allowed, &allowed);
    }

private:
    const int core_ = sched_getcpu();
#else
public:
    void leave() const {}
#endif
};

// Calls work(worker) on each thread, all in one parallel region, and finishes what they submit.
template <class Work>
void on_team(const Strategy &strategy, Index stage_count, Work work) {
    static thread_local Shares callers_shares;
    Shares &shares = callers_shares;
    Barrier barrier;
    const auto join = [&](Index thread, Index threads) {
        Index *lags = static_cast<Index *>(std::calloc(stage_count + 1, sizeof(Index)));
        if (!lags) std::abort();
        Worker worker(thread, threads, strategy, barrier, shares, lags);
        work(worker);
        worker.finish();
        if (threads > 1) shares.report(thread, worker.seconds);
        std::free(lags);
    };
#ifdef _OPENMP
    if (strategy.threads > 1) {
        // Whether tiny numbers are flushed to zero must not depend on the thread.
        std::fenv_t callers;
        std::fegetenv(&callers);
        shares.fit(strategy.threads);
        const CallersCore core{};
#pragma omp parallel num_threads(strategy.threads)
        {
            std::fenv_t own;
            std::fegetenv(&own);
            std::fesetenv(&callers);
            if (omp_get_thread_num() > 0) core.leave();
            barrier.wait(omp_get_num_threads());
            join(omp_get_thread_num(), omp_get_num_threads());
            std::fesetenv(&own);
        }
        return shares.adjust();
    }
#endif
    join(0, 1);
}

}  // namespace graphdh
