// Runs the threads of a block as coroutines, for a kernel in which they wait for each other.
//
// Each runs until it ends or reaches a barrier. Those at a warp's barrier then go on. Only when none
// is, those at the block's barrier do.

#include <ucontext.h>

#include <cstddef>

namespace {

using Barrier = void (*)(bool for_warp);
using Thread = void (*)(void *context, unsigned number, Barrier);

enum State { AT_BLOCK_BARRIER, AT_WARP_BARRIER, ENDED };

constexpr unsigned most_threads = 1024;
constexpr std::size_t stack_bytes = 1 << 16;

alignas(64) char stacks[most_threads][stack_bytes];
ucontext_t scheduler, coroutines[most_threads];
State states[most_threads];
unsigned current;
Thread thread;
void *context;

void barrier(bool for_warp) {
    states[current] = for_warp ? AT_WARP_BARRIER : AT_BLOCK_BARRIER;
    swapcontext(&coroutines[current], &scheduler);
}

void start() {
    thread(context, current, barrier);
    states[current] = ENDED;
}

// Whether any was in that state.
bool resume_all(unsigned count, State state) {
    bool found = false;
    for (current = 0; current < count; ++current) {
        if (states[current] != state) continue;
        found = true;
        swapcontext(&scheduler, &coroutines[current]);
    }
    return found;
}

}  // namespace

extern "C" void graphdh_run_block(unsigned count, Thread its_thread, void *its_context) {
    thread = its_thread, context = its_context;
    for (unsigned number = 0; number < count; ++number) {
        ucontext_t &coroutine = coroutines[number];
        getcontext(&coroutine);
        coroutine.uc_stack.ss_sp = stacks[number];
        coroutine.uc_stack.ss_size = stack_bytes;
        coroutine.uc_link = &scheduler;
        makecontext(&coroutine, start, 0);
        states[number] = AT_BLOCK_BARRIER;
    }
    while (resume_all(count, AT_WARP_BARRIER) || resume_all(count, AT_BLOCK_BARRIER)) {}
}
