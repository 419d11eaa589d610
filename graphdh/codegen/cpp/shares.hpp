// How a team's threads divide an axis. Cores differ in speed, and rows in work, so a thread that
// took longer than the others gets less the next time.

#include <cstdlib>

namespace graphdh {

class Shares {
public:
    ~Shares() { std::free(threads_); }

    // To be called before a team starts. Another number of threads starts with equal shares.
    void fit(Index count) {
        if (count == count_) return;
        std::free(threads_);
        threads_ = static_cast<Thread *>(std::calloc(count + 1, sizeof(Thread)));
        if (!threads_) std::abort();
        count_ = count;
        for (Index thread = 0; thread <= count; ++thread) threads_[thread].start = double(thread) / count;
    }

    // Where a share of `length` starts, if none may be shorter than `shortest`.
    Index start(Index thread, Index count, Index length, Index shortest) const {
        if (count != count_ || thread == count) return length * thread / count;
        return shortest * thread + Index((length - shortest * count) * threads_[thread].start + 0.5);
    }

    void report(Index thread, double seconds) { threads_[thread].seconds += seconds; }

    // To be called after the team has ended.
    void adjust() {
        double mean = 0, sum = 0;
        for (Index thread = 0; thread < count_; ++thread) mean += threads_[thread].seconds / count_;
        if (mean < 0.002) return;
        const double trust = within(0.3 + mean / 0.1, 0, 1);
        for (Thread *each = threads_; each < threads_ + count_; ++each) {
            const double gain = 1 + trust * (1 / within(each->seconds / mean, 0.5, 2) - 1);
            const double share = (each[1].start - each->start) * count_ * gain;
            *each = {sum, 0};
            sum += within(share, 0.5, 1.5);
        }
        for (Index thread = 0; thread < count_; ++thread) threads_[thread].start /= sum;
    }

private:
    struct Thread {
        double start, seconds;
    };

    static double within(double x, double low, double high) {
        return x < low ? low : x > high ? high : x;
    }

    Thread *threads_ = nullptr;
    Index count_ = 0;
};

}  // namespace graphdh
