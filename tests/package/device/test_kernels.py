import sys

import numpy as np
import pytest
from support import nvrtc
from support.devices import gpu  # noqa: F401

from graphdh.device import cupy

# ruff: noqa: F811
CODE = """
struct Shift { int by; double scale; };

extern "C" __global__ void place(double *out, int n, float step, Shift shift) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < n) out[j * n + i] = shift.scale * (i + shift.by) + step * j;
}

template <class T>
__global__ void reverse(T *values) {
    __shared__ T kept[64];
    kept[threadIdx.x] = values[blockIdx.x * 64 + threadIdx.x];
    __syncthreads();
    values[blockIdx.x * 64 + threadIdx.x] = __shfl_xor_sync(~0u, kept[63 - threadIdx.x], 1);
}
"""
SHIFT = np.array([(3, 0.5)], np.dtype([("by", "i4"), ("scale", "f8")], align=True))


def place(cp, out, *, step=np.float32(10), grid=(3, 2), block=(2, 2)):  # noqa: B008
    cp.RawKernel(CODE, "place")(grid, block, (out, 5, step, SHIFT))


def test_each_thread_of_each_block_runs_with_the_arguments(gpu):
    place(gpu.cupy, out := gpu.cupy.zeros((4, 5)))
    assert (out.get() == 0.5 * (np.arange(5) + 3) + 10 * np.arange(4)[:, None]).all()


def test_threads_share_memory_and_wait_for_each_other(gpu):
    module = gpu.cupy.RawModule(code=CODE, name_expressions=["reverse<int>"])
    values = gpu.cupy.arange(128, dtype=np.int32)
    module.get_function("reverse<int>")((2,), (64,), (values,))
    expected = np.arange(128).reshape(2, 64)[:, ::-1].reshape(-1, 2)[:, ::-1]
    assert (values.get() == expected.ravel()).all()


@pytest.mark.parametrize(
    "sizes", [{"block": (64, 32)}, {"grid": (1, 65_536)}, {"block": (1, 1, 65)}]
)
def test_a_launch_beyond_cudas_limits_is_refused(gpu, sizes):
    with pytest.raises(gpu.cupy.cuda.driver.CUDADriverError):
        place(gpu.cupy, gpu.cupy.zeros((4, 5)), **sizes)


def test_an_argument_that_a_gpu_would_misread_is_refused():
    with pytest.raises(TypeError, match=r"argument 2 of place is a float of 8 bytes.* of 4 bytes"):
        place(cupy, cupy.zeros((4, 5)), step=10.0)
    with pytest.raises(TypeError, match="host array"):
        place(cupy, host := np.zeros((4, 5)))
    with pytest.raises(RuntimeError, match="IllegalAddress"):
        place(cupy, np.uint64(host.ctypes.data))
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="on device 0"):
        place(cupy, OUT)


OUT = cupy.zeros((4, 5))


def test_a_graph_on_memory_that_has_been_freed_is_an_error():
    out = cupy.zeros((4, 5))
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        place(cupy, out)
        place(cupy, cupy.empty((4, 5)))
        graph = stream.end_capture()
        graph.launch()
        assert out.get().any()
        del out
        graph.launch()
        with pytest.raises(RuntimeError, match="IllegalAddress"):
            stream.synchronize()


def test_like_nvrtc_it_has_none_of_the_hosts_headers(gpu):
    text = '#include <cmath>\nextern "C" __global__ void f(double *x) { *x = std::sqrt(*x); }'
    with pytest.raises(gpu.cupy.cuda.compiler.CompileException, match="cmath"):
        gpu.cupy.RawKernel(text, "f").compile()


@pytest.mark.skipif(sys.platform != "linux", reason="the test extra has NVRTC on Linux only")
def test_nvrtc_is_installed_and_tells_good_code_from_bad():
    assert nvrtc.library(), "without nvidia-cuda-nvrtc, the other tests compile no kernel with it"
    assert not nvrtc.complaints(CODE)
    assert "error" in nvrtc.complaints(CODE.replace("step * j", "std::sqrt(step)"))
