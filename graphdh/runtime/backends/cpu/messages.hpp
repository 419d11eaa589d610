// Walks the plan of one MPI rank, messages included. mpi/native.py mirrors these
// structs. Python has made the requests, so this needs no mpi.h and suits any MPI library.

#include <cstdio>

namespace graphdh {

struct Mpi {
    int (*start)(void *request);
    int (*test)(void *request, int *done, void *status);
    Index gives_way;  // Whether a rank that waits may be keeping the core from another.
    Index messages, sent_bytes;
};

// Some cells of one buffer, and their place in a message.
struct Parcel {
    Index buffer, itemsize, count;
    const Index *positions;
    char *packed;
};

// One message to each peer, and one from it.
struct Messages {
    Mpi *mpi;
    const Parcel *outgoing, *incoming;
    Index outgoing_count, incoming_count;
    void *const *requests;  // Those that receive come first.
    Index receive_count, send_count;
};

template <bool packs>
void copy_parcel(const Parcel &parcel, char *memory) {
    const auto copy = [&](Index size) {
        for (Index i = 0; i < parcel.count; ++i) {
            char *cell = memory + parcel.positions[i] * size, *packed = parcel.packed + i * size;
            std::memcpy(packs ? packed : cell, packs ? cell : packed, size);
        }
    };
    // With a constant size, each copy is one instruction.
    parcel.itemsize == 8 ? copy(8) : parcel.itemsize == 4 ? copy(4) : copy(parcel.itemsize);
}

inline void require_success(int code) {
    if (code == 0) return;
    std::fprintf(stderr, "graphdh: error: MPI failed with code %d in a compiled loop\n", code);
    std::abort();
}

}  // namespace graphdh

// The `run` of a stage whose numbers are `Messages`.
extern "C" void graphdh_send(const Call &call, const Part &) {
    const Messages &messages = *reinterpret_cast<const Messages *>(call.stage->numbers);
    for (Index at = 0; at < messages.outgoing_count; ++at) {
        const Parcel &parcel = messages.outgoing[at];
        copy_parcel<true>(parcel, call.memory[parcel.buffer]);
        messages.mpi->sent_bytes += parcel.count * parcel.itemsize;
    }
    for (Index at = 0; at < messages.receive_count + messages.send_count; ++at)
        require_success(messages.mpi->start(messages.requests[at]));
    messages.mpi->messages += messages.send_count;
}

extern "C" void graphdh_receive(const Call &call, const Part &) {
    const Messages &messages = *reinterpret_cast<const Messages *>(call.stage->numbers);
    for (Index at = 0; at < messages.receive_count + messages.send_count;) {
        Index status[16];  // More than any library's MPI_Status.
        int done = 0;
        require_success(messages.mpi->test(messages.requests[at], &done, status));
        if (done) ++at;
        else if (messages.mpi->gives_way) sched_yield();
    }
    for (Index at = 0; at < messages.incoming_count; ++at)
        copy_parcel<false>(messages.incoming[at], call.memory[messages.incoming[at].buffer]);
}

// Runs up to `steps` time steps, `per_sweep` at a time. Returns the work done.
// Ranks differ in their stages and their work, but count the same steps. So they end their sweeps
// together, and none waits for a message while another is in the middle of its interior.
extern "C" Index graphdh_advance_on_rank(const Job *job, const Layout *layout,
                                         const Strategy *strategy, Index per_sweep, Index steps) {
    Index total = 0;
    on_team(*strategy, layout->stage_count, [&](Worker &worker) {
        Walk walk(*job, *layout);
        Index begun = 0, work = 0;
        for (const Instruction *next; (next = walk.peek()); walk.step_over(*next)) {
            if (next->kind == Kind::step) {
                if (begun == steps) break;
                if (begun++ % per_sweep == 0) worker.finish();
            } else if (next->kind == Kind::stage) {
                worker.submit(walk.call(*next));
                work += next->work;
            } else {
                worker.submit_message(walk.call(*next), next->kind == Kind::send);
            }
        }
        worker.finish();
        worker.wait_for_others();  // They have then read the old state.
        if (worker.thread == 0) {
            walk.save();
            total = work;
        }
    });
    return total;
}
