// Runs loop.cu on the CPU, in the least obliging way that CUDA allows: a launch waits until the
// stream is synchronised, the last node that is ready goes first, and threads run backwards.

#include "loop.cu"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string>

namespace {

std::set<const void *> on_device;
std::vector<std::vector<CpuNode>> launched;
std::string graphs;

bool is_launchable(const cudaKernelNodeParams &launch) {
    const dim3 grid = launch.gridDim, block = launch.blockDim;
    const unsigned threads = block.x * block.y * block.z;
    return threads && threads <= 1024 && block.z <= 64 && grid.x && grid.y && grid.z &&
           grid.y <= 65535 && grid.z <= 65535;
}

bool goes(cudaMemcpyKind kind, const void *to, const void *from) {
    const bool up = kind == cudaMemcpyHostToDevice;
    return on_device.count(to) == up && on_device.count(from) != up;
}

template <class Visit>
void backwards(dim3 &at, dim3 size, Visit visit) {
    for (at.z = size.z; at.z--;)
        for (at.y = size.y; at.y--;)
            for (at.x = size.x; at.x--;) visit();
}

std::function<void()> threads_of(cudaKernelNodeParams launch) {
    return [launch, call = *static_cast<graphdh::Call *>(launch.kernelParams[0])] {
        gridDim = launch.gridDim, blockDim = launch.blockDim;
        const auto kernel = reinterpret_cast<void (*)(graphdh::Call)>(launch.func);
        backwards(blockIdx, gridDim, [&] { backwards(threadIdx, blockDim, [&] { kernel(call); }); });
    };
}

cudaError_t add(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after,
                std::size_t count, const char *kind, std::function<void()> run) {
    *node = new CpuNode{kind, {}, run, graph->size()};
    while (count--) (*node)->after.push_back((*after++)->number);
    graph->push_back(*node);
    return cudaSuccess;
}

void run(const std::vector<CpuNode> &nodes) {
    std::vector<bool> done(nodes.size());
    const auto is_ready = [&](const CpuNode &node) {
        const auto is_done = [&](std::size_t number) -> bool { return done[number]; };
        return !done[node.number] && std::all_of(node.after.begin(), node.after.end(), is_done);
    };
    for (std::size_t left = nodes.size(); left > 0; --left) {
        const CpuNode &next = *std::find_if(nodes.rbegin(), nodes.rend(), is_ready);
        next.run();
        done[next.number] = true;
    }
}

}  // namespace

// The graphs instantiated since the last call, one a line: "copy,kernel 0,copy 0 1,".
extern "C" const char *graphs_built() {
    static std::string told;
    told = graphs;
    graphs.clear();
    return told.c_str();
}

extern "C" std::size_t allocations_left() { return on_device.size(); }

const char *cudaGetErrorString(cudaError_t) { return "invalid argument"; }

cudaError_t cudaMalloc(void **memory, std::size_t bytes) {
    on_device.insert(*memory = std::malloc(bytes));
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    on_device.erase(memory);
    std::free(memory);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *found, const void *memory) {
    found->type = on_device.count(memory) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, std::size_t bytes, cudaMemcpyKind kind) {
    if (!goes(kind, to, from)) return cudaErrorInvalidValue;
    std::memcpy(to, from, bytes);
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t) {
    for (const auto &nodes : launched) run(nodes);
    launched.clear();
    return cudaSuccess;
}

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned) {
    *graph = new std::vector<CpuNode *>;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    for (CpuNode *node : *graph) delete node;
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                   const cudaGraphNode_t *after, std::size_t count,
                                   const cudaKernelNodeParams *launch) {
    if (!is_launchable(*launch)) return cudaErrorInvalidValue;
    return add(node, graph, after, count, "kernel", threads_of(*launch));
}

cudaError_t cudaGraphAddHostNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                 const cudaGraphNode_t *after, std::size_t count,
                                 const cudaHostNodeParams *what) {
    return add(node, graph, after, count, "host", [call = *what] { call.fn(call.userData); });
}

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t *node, cudaGraph_t graph,
                                     const cudaGraphNode_t *after, std::size_t count, void *to,
                                     const void *from, std::size_t bytes, cudaMemcpyKind kind) {
    if (!goes(kind, to, from)) return cudaErrorInvalidValue;
    return add(node, graph, after, count, "copy", [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long) {
    *executable = new std::vector<CpuNode>;
    for (const CpuNode *node : *graph) {
        (*executable)->push_back(*node);
        graphs += node->kind;
        for (std::size_t number : node->after) graphs += " " + std::to_string(number);
        graphs += ",";
    }
    graphs += "\n";
    return cudaSuccess;
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams *launch) {
    (*executable)[node->number].run = threads_of(*launch);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    delete executable;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t) {
    launched.push_back(*executable);
    return cudaSuccess;
}
