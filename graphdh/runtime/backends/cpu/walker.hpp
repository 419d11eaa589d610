// Walks a plan that Python has laid out in tables, so that only kernels are ever compiled.
// job.py and tables.py mirror these structs.

namespace graphdh {

enum class Kind : Index {
    stage,
    threaded_stage,  // A kernel that starts its own threads, and so runs outside the team.
    loop_end,
    step,  // On MPI ranks, where a time step begins.
    send,
    receive,
};

struct Instruction {
    Kind kind;
    Index stage, stream;  // What a stage runs, and where it takes its scalars from.
    Index work;           // About the cells that it visits.
    Index loop, target;   // Which loop ends here, and its first instruction.
};

// The scalars of one slot, a row for each execution. The last row repeats for ever.
struct Stream {
    Index first, width, rows;
};

struct Job {
    const Instruction *instructions;
    Index instruction_count;
    const Index *loop_counts;
    Index loop_count;
    const Stream *streams;
    Index stream_count;
    const Scalar *scalars;
    Index *state;  // The next instruction, each loop's iteration, and each stream's row.
};

struct Layout {
    const Stage *stages;
    Index stage_count;
    char *const *memory;
};

class Walk {
public:
    Walk(const Job &job, const Layout &layout)
        : job_(job), layout_(layout), bytes_((1 + job.loop_count + job.stream_count) * sizeof(Index)),
          state_(static_cast<Index *>(std::malloc(bytes_))) {
        if (!state_) std::abort();
        std::memcpy(state_, job.state, bytes_);
    }
    ~Walk() { std::free(state_); }

    // The next stage to run, or null at the end.
    const Instruction *peek() {
        for (Index &at = state_[0]; at < job_.instruction_count;) {
            const Instruction &instruction = job_.instructions[at];
            if (instruction.kind != Kind::loop_end) return &instruction;
            Index &iteration = state_[1 + instruction.loop];
            const bool again = ++iteration < job_.loop_counts[instruction.loop];
            if (!again) iteration = 0;
            at = again ? instruction.target : at + 1;
        }
        return nullptr;
    }

    Call call(const Instruction &instruction) const {
        const Stream &stream = job_.streams[instruction.stream];
        const Index at = stream.first + stream.width * least(row(instruction), stream.rows - 1);
        return {layout_.stages + instruction.stage, layout_.memory, job_.scalars + at};
    }

    void step_over(const Instruction &instruction) {
        ++row(instruction);
        ++state_[0];
    }

    void save() const { std::memcpy(job_.state, state_, bytes_); }

private:
    Index &row(const Instruction &instruction) const {
        return state_[1 + job_.loop_count + instruction.stream];
    }

    const Job &job_;
    const Layout &layout_;
    const Index bytes_;
    Index *const state_;
};

}  // namespace graphdh

using namespace graphdh;

extern "C" Index graphdh_threads() { return available_threads(); }

// The `run` of a stage whose numbers are a count and then that many moves.
extern "C" void graphdh_move(const Call &call, const Part &part) {
    const Index *numbers = call.stage->numbers;
    move_cells(reinterpret_cast<const Move *>(numbers + 1), numbers[0], call, part);
}

// Runs the first stage once, without scalars.
extern "C" void graphdh_run_first(const Layout *layout, const Strategy *strategy) {
    on_team(*strategy, 1, [&](Worker &worker) { worker.submit({layout->stages, layout->memory}); });
}

// Goes on to the job's end, or to the end of the sweep in which `budget` runs out.
// Returns the work done.
extern "C" Index graphdh_advance(const Job *job, const Layout *layout, const Strategy *strategy,
                                 Index budget) {
    Index total = 0;
    while (total < budget && job->state[0] < job->instruction_count) {
        const Instruction &first = job->instructions[job->state[0]];
        if (first.kind == Kind::threaded_stage) {
            Walk walk(*job, *layout);
            layout->stages[first.stage].run(walk.call(first), {all, all});
            walk.step_over(first);
            walk.peek();
            walk.save();
            total += first.work;
            continue;
        }
        const Index before = total;
        on_team(*strategy, layout->stage_count, [&](Worker &worker) {
            Walk walk(*job, *layout);
            Index done = before;
            for (const Instruction *next; (next = walk.peek()) && next->kind == Kind::stage;) {
                if (worker.idle() && done >= budget) break;
                if (worker.offer(walk.call(*next))) {
                    walk.step_over(*next);
                    done += next->work;
                } else {
                    worker.finish();
                }
            }
            // After this, or after a stage that ran whole, every thread has read the old state.
            worker.finish();
            if (worker.thread == 0) {
                walk.save();
                total = done;
            }
        });
    }
    return total;
}
