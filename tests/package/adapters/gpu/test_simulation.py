import copy
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from lbmpy import LBMConfig
from lbmpy.scenarios import create_lid_driven_cavity
from pystencils.codegen.errors import CodegenError
from pystencils.gpu.periodicity import get_periodic_boundary_functor
from pystencils.jit.error import JitError
from pystencils.sympyextensions.fast_approximation import fast_division, fast_inv_sqrt, fast_sqrt
from pystencils.sympyextensions.random import Philox
from support.devices import device, hooked  # noqa: F401
from support.kernels import A, T, U, V

import graphdh
from graphdh.adapters.gpu.simulation import SimulationError
from graphdh.adapters.kernels.host_version import host_version
from graphdh.device import DeviceArray

# ruff: noqa: F811
EXAMPLES = Path(__file__).parents[4] / "examples"
NOISE = np.random.default_rng(0).uniform(1, 2, (6, 5))
DOUBLE = A(V.center, 2 * U.center)


def run_on(device, kernel, **scalars):
    u, v = device.handler.to_gpu(NOISE), device.handler.zeros(NOISE.shape)
    kernel(u=u, v=v, **scalars)
    return v.get()


def test_lbmpys_cavity_equals_the_cpu_run(device):
    def velocity(target):
        options = {"lbm_config": LBMConfig(relaxation_rate=1.6), "lid_velocity": 0.05}
        config = ps.CreateKernelConfig(target=target)
        cavity = create_lid_driven_cavity((10, 8), config=config, **options)
        cavity.run(7)
        return cavity.data_handling.gather_array(cavity.velocity_data_name)

    on_device, on_host = velocity(ps.Target.GPU), velocity(ps.Target.CPU)
    assert np.abs(on_host).max() > 0.01
    np.testing.assert_allclose(on_device, on_host, rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    ("upload", "download", "result"), [(True, True, 6), (False, True, 2), (True, False, 0)]
)
def test_a_missing_transfer_gives_a_wrong_result(device, upload, download, result):
    dh = ps.create_data_handling((4, 3), default_target=ps.Target.GPU)
    for name, value in [("u", 1), ("v", 0)]:
        dh.add_array(name)
        dh.fill(name, value, ghost_layers=True)
    dh.cpu_arrays["u"][...] = 3
    if upload:
        dh.to_gpu("u")
    dh.run_kernel(ps.create_kernel(DOUBLE, target=ps.Target.GPU).compile())
    if download:
        dh.to_cpu("v")
    assert (dh.gather_array("v") == result).all()


@pytest.mark.parametrize("script", ["forgot_download", "forgot_upload"])
def test_a_faulty_example_prints_another_result_than_its_fix(device, script, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES / "faults")
    for flags in ([], ["--fixed"]):
        monkeypatch.setattr(sys, "argv", [script, *flags])
        runpy.run_path(str(EXAMPLES / "faults" / f"{script}.py"))
        del sys.modules["common"]
    faulty, fixed = map(float, capsys.readouterr().out.split())
    assert faulty != fixed


def test_pystencils_periodicity_kernels_run(device):
    array = device.handler.to_gpu(NOISE)
    get_periodic_boundary_functor([(1, 0)], (4, 3))(array)
    assert (array.get()[-1, 1:-1] == NOISE[1, 1:-1]).all()


def test_a_reduction_lands_in_a_device_array(device):
    update = ps.AddReductionAssignment(ps.TypedSymbol("total", "float64"), U[1, 0])
    total = device.handler.ones(())
    run_on(device, ps.create_kernel(update, target=ps.Target.GPU).compile(), total=total)
    assert float(total) == pytest.approx(1 + NOISE[2:, 1:-1].sum())


@pytest.mark.parametrize(
    "options",
    [
        {"assume_warp_aligned_block_size": True, "warp_size": 32},
        {"use_cub_reductions": True, "default_block_size": (8, 4, 1)},
    ],
    ids=["shuffles", "cub"],
)
def test_a_reduction_across_a_warp_or_a_block_adds_each_cell_once(device, options):
    config = ps.CreateKernelConfig(target=ps.Target.GPU)
    for name, value in options.items():
        setattr(config.gpu, name, value)
    update = ps.AddReductionAssignment(ps.TypedSymbol("total", "float64"), U.center)
    total = device.handler.zeros(1)
    run_on(device, ps.create_kernel(update, config).compile(), total=total)
    assert total.item() == pytest.approx(NOISE.sum())


def test_random_numbers_equal_the_cpus(device):
    numbers, draw = Philox("rng", "float64", 2).get_random_vector(T)
    update = [draw, A(V.center, U[0, 1] + numbers[0])]
    expected = np.zeros_like(NOISE)
    ps.create_kernel(update).compile()(u=NOISE, v=expected, t=3)
    kernel = ps.create_kernel(update, target=ps.Target.GPU).compile()
    np.testing.assert_allclose(run_on(device, kernel, t=3), expected)


def test_fast_approximations_run_and_scalars_are_cast(device):
    u = ps.fields("u: float32[2D]").center
    update = A(u, fast_division(fast_sqrt(u), sp.Symbol("scale")) + fast_inv_sqrt(u))
    kernel = ps.create_kernel(update, target=ps.Target.GPU, default_dtype="float32").compile()
    array = device.handler.to_gpu(NOISE.astype(np.float32))
    kernel(u=array, scale=4)
    np.testing.assert_allclose(array.get(), NOISE**0.5 / 4 + NOISE**-0.5, rtol=1e-5)


def test_a_flow_operator_runs_on_patch_data(device):
    patch = ps.grids.Patch("patch", (1, 1), num_cells=(4, 3))
    f, g = (ps.grids.TensorField(name, patch.cells, ghost_layers=1) for name in "fg")

    @ps.flow.operator(config=ps.CreateKernelConfig(target=ps.Target.GPU))
    def shift(let):
        let.store[g()] = f[1, 0]()

    data = ps.grids.PatchData(patch, fields=[f, g], target=ps.Target.GPU)
    data[f].set(NOISE)
    shift(data)
    assert (data.asnumpy(g)[1:-1, 1:-1] == NOISE[2:, 1:-1]).all()
    assert shift.func.target.is_gpu()


def test_launch_configurations_are_checked_as_on_a_gpu(device):
    config = ps.CreateKernelConfig(target=ps.Target.GPU)
    config.gpu.manual_launch_grid = True
    kernel = ps.create_kernel(DOUBLE, config).compile()
    kernel.launch_config.block_size, kernel.launch_config.grid_size = (4, 4, 1), (2, 2, 1)
    assert (run_on(device, kernel) == 2 * NOISE).all()
    kernel.launch_config.grid_size = (1, 1, 1)
    assert np.count_nonzero(run_on(device, kernel)) == 16
    kernel.launch_config.block_size = (4096, 1, 1)
    with pytest.raises(CodegenError, match="4096"):
        run_on(device, kernel)


@pytest.mark.parametrize("target", [ps.Target.CUDA, ps.Target.HIP])
def test_a_simulated_kernel_outlives_the_trace_and_later_changes_to_its_inputs(target):
    update, config = [DOUBLE], ps.CreateKernelConfig(target=target)
    with hooked(simulate_gpu=True):
        kernel = ps.create_kernel(update, config).compile()
    update[0], config.ghost_layers = A(V.center, U.center), 1
    for each in (kernel, copy.deepcopy(kernel)):
        v = DeviceArray(np.zeros_like(NOISE))
        each(u=DeviceArray(NOISE), v=v)
        assert (v.get() == 2 * NOISE).all()
        assert each.target == target and "__global__" in each.code
    assert host_version(kernel.kernel).target.is_cpu()


def test_a_host_array_is_refused_by_name():
    with hooked(simulate_gpu=True):
        kernel = ps.create_kernel(DOUBLE, target=ps.Target.CUDA).compile()
    with pytest.raises(SimulationError, match="device array for 'v'"):
        kernel(u=DeviceArray(NOISE), v=np.zeros_like(NOISE))


def test_a_kernel_from_before_the_simulation_runs():
    kernel, v = ps.create_kernel(DOUBLE, target=ps.Target.CUDA), DeviceArray(NOISE)
    with hooked(simulate_gpu=True):
        kernel.compile()(u=DeviceArray(NOISE), v=v)
    assert (v.get() == 2 * NOISE).all()


def test_cupy_is_there_only_while_it_is_simulated_and_a_handling_outlives_that():
    before = sys.modules.get("cupy")
    with graphdh.trace(simulate_gpu=True):
        import cupy.cuda.runtime

        dh = ps.create_data_handling((4, 3), True, default_target=ps.Target.GPU)
        assert cupy.cuda.runtime.getDeviceCount() == 2
    assert sys.modules.get("cupy") is before
    dh.add_array("u")
    dh.fill("u", 1.0)
    dh.synchronization_function(["u"])()
    dh.to_cpu("u")
    assert dh.cpu_arrays["u"].min() == 1 and sys.modules.get("cupy") is before


@pytest.mark.skipif(find_spec("cupy"), reason="CuPy is installed")
def test_without_a_gpu_the_errors_name_the_flag():
    with graphdh.trace():
        with pytest.raises(RuntimeError, match="--simulate-gpu"):
            ps.create_kernel(DOUBLE, target=ps.Target.GPU)
        with pytest.raises(JitError, match="simulate_gpu=True"):
            ps.create_kernel(DOUBLE, target=ps.Target.CUDA).compile()
