// Building CUDA graphs node by node, and launching them.

#include <deque>
#include <initializer_list>
#include <stdexcept>
#include <vector>

namespace graphdh {

// The one argument of every node.
struct Call {
    char *memory[graphdh_buffer_count];  // Each buffer's first cell.
    Scalar scalars[graphdh_scalar_count];
};

// All at once: cells along x, and moves along y.
template <class Word>
__device__ void move_on_device(const Move *moves, Index count, char *target, const char *source) {
    for (Index n = blockIdx.y; n < count; n += gridDim.y)
        move_on_device<Word>(moves[n], target, source);
}

inline void move_on_host(const Move *moves, Index count, char *target, const char *source) {
    for (const Move *move = moves; move < moves + count; ++move)
        for (Index n = 0; n < cells_in(*move); ++n) move_cell<char>(*move, n, target, source);
}

inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// A stream, and the buffers. One that belongs on the device but was given on the host is copied.
class Device {
  public:
    Call call{};
    cudaStream_t stream = nullptr;

    explicit Device(char *const *memory) {
        std::memcpy(call.memory, memory, sizeof(call.memory));
        check(cudaStreamCreate(&stream));
    }
    Device(const Device &) = delete;
    ~Device() {
        cudaStreamDestroy(stream);
        for (const Copy &copy : copies) cudaFree(copy.device);
    }

    void needs(Index buffer, Index bytes) {
        cudaPointerAttributes found{};
        check(cudaPointerGetAttributes(&found, call.memory[buffer]));
        if (found.type == cudaMemoryTypeDevice || found.type == cudaMemoryTypeManaged) return;
        copies.push_back({call.memory[buffer], nullptr, bytes});
        Copy &copy = copies.back();
        check(cudaMalloc(&copy.device, bytes));
        check(cudaMemcpy(copy.device, copy.host, bytes, cudaMemcpyHostToDevice));
        call.memory[buffer] = static_cast<char *>(copy.device);
    }

    void finish() {
        check(cudaStreamSynchronize(stream));
        for (const Copy &copy : copies)
            check(cudaMemcpy(copy.host, copy.device, copy.bytes, cudaMemcpyDeviceToHost));
    }

  private:
    struct Copy {
        void *host, *device;
        Index bytes;
    };
    std::vector<Copy> copies;
};

// A node takes the scalars of the `execution`-th call that its graph makes at `site`.
struct Scalars {
    Site *site = nullptr;
    Index execution = 0;
    bool is_rim = false;  // The interior counts for the whole call.
};

using Node = cudaGraphNode_t;
using After = std::initializer_list<Node>;

// Built at its first launch.
class Graph {
  public:
    Graph(Device &device, void (*build)(Graph &)) : device(device), build(build) {}
    Graph(const Graph &) = delete;
    ~Graph() {
        cudaStreamSynchronize(device.stream);  // Host nodes point into `stages`.
        if (executable) cudaGraphExecDestroy(executable);
        if (graph) cudaGraphDestroy(graph);
    }

    Node kernel(After after, void (*run)(Call), dim3 grid, dim3 block, Scalars scalars = {}) {
        Stage &stage = added(scalars);
        stage.argument = &stage.call;
        stage.launch.func = reinterpret_cast<void *>(run);
        stage.launch.gridDim = grid;
        stage.launch.blockDim = block;
        stage.launch.kernelParams = &stage.argument;
        check(cudaGraphAddKernelNode(&stage.node, graph, after.begin(), after.size(),
                                     &stage.launch));
        return stage.node;
    }

    Node host(After after, void (*run)(Call), Scalars scalars = {}) {
        Stage &stage = added(scalars);
        stage.on_host = run;
        const cudaHostNodeParams what{Stage::run_on_host, &stage};
        check(cudaGraphAddHostNode(&stage.node, graph, after.begin(), after.size(), &what));
        return stage.node;
    }

    Node copy(After after, Index target, Index source, Index bytes, cudaMemcpyKind kind) {
        Node node;
        char *const *memory = device.call.memory;
        check(cudaGraphAddMemcpyNode1D(&node, graph, after.begin(), after.size(), memory[target],
                                       memory[source], bytes, kind));
        return node;
    }

    void launch() {
        if (!executable) {
            check(cudaGraphCreate(&graph, 0));
            build(*this);
            check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
        }
        for (Stage &stage : stages) {
            if (!stage.is_behind()) continue;
            if (stage.on_host) check(cudaStreamSynchronize(device.stream));
            stage.catch_up();
            if (!stage.on_host)
                check(cudaGraphExecKernelNodeSetParams(executable, stage.node, &stage.launch));
        }
        check(cudaGraphLaunch(executable, device.stream));
        for (const Stage &stage : stages)
            if (stage.scalars.site && !stage.scalars.is_rim) ++stage.scalars.site->done;
    }

  private:
    struct Stage {
        Call call;
        Scalars scalars;
        Node node = nullptr;
        void (*on_host)(Call) = nullptr;
        void *argument = nullptr;
        cudaKernelNodeParams launch{};

        const Scalar *due() const { return scalars.site->row(scalars.execution); }
        std::size_t bytes() const { return scalars.site->width * sizeof(Scalar); }
        bool is_behind() const { return scalars.site && std::memcmp(call.scalars, due(), bytes()); }
        void catch_up() { std::memcpy(call.scalars, due(), bytes()); }

        static void CUDART_CB run_on_host(void *stage) {
            static_cast<Stage *>(stage)->on_host(static_cast<Stage *>(stage)->call);
        }
    };

    Stage &added(Scalars scalars) {
        stages.push_back({device.call, scalars});
        if (scalars.site) stages.back().catch_up();
        return stages.back();
    }

    Device &device;
    void (*build)(Graph &);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    std::deque<Stage> stages;  // Never moves them.
};

}  // namespace graphdh
