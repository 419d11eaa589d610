"""Idioms on the real data handling: correct ones raise no error, and their slips are found."""

from functools import cache

import numpy as np
import pystencils as ps
import pytest
from pystencils.boundaries import BoundaryHandling, Neumann
from pystencils.sympyextensions.integer_functions import int_rem

import graphdh

CPU, GPU = ps.Target.CPU, ps.Target.CUDA
u, v = ps.fields("u, v: double[2D]")
KERNELS = {
    "smooth": (v.center, (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4),
    "relax": (u.center, (v[1, 0] + v[-1, 0] + v[0, 1] + v[0, -1]) / 4),
    "copy_back": (u.center, v.center),
}


@cache
def kernel(name, target=CPU, simulated=None, margin=None):
    config = ps.CreateKernelConfig(target=target, ghost_layers=margin)
    return ps.create_kernel(ps.Assignment(*KERNELS[name]), config).compile()


class Script:
    """Noise in the inner cells of `u`, and zeros everywhere else."""

    def __init__(self, target=CPU, simulated=None, periodicity=True, check=True, **options):
        self.dh = dh = graphdh.create_data_handling(
            (8, 6), periodicity, default_target=target, check=check, **options
        )
        self.target, self.simulated = target, simulated
        for name in "uv":
            dh.add_array(name)
            dh.fill(name, 0.0, ghost_layers=True)
        self.inner = (slice(dh.default_ghost_layers, -dh.default_ghost_layers),) * 2
        dh.cpu_arrays["u"][self.inner] = np.random.default_rng(0).random(dh.shape)
        dh.to_gpu("u")
        self.exchange = dh.synchronization_function(["u"])

    def run(self, name, margin=None):
        self.dh.run_kernel(kernel(name, self.target, self.simulated, margin))

    def steps(self, count):
        for _ in range(count):
            self.exchange()
            self.run("smooth")
            self.dh.swap("u", "v")

    @property
    def errors(self):
        return [(e.code, e.array, e.count) for e in self.dh.graph().check().errors]


@pytest.fixture
def gpu(device):
    return Script(GPU, device.simulated)


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize(("axes", "errors"), [(2, []), (1, [("stale-ghost", "u", 5)])])
def test_ghost_copies_by_hand_count_for_the_faces_that_they_cover(held, axes, errors):
    s = Script()
    a = s.dh.cpu_arrays["u"] if held else None
    for _ in range(5):
        for view in (
            (a, a.T)[:axes] if held else (s.dh.cpu_arrays["u"], s.dh.cpu_arrays["u"].T)[:axes]
        ):
            view[0], view[-1] = view[-2], view[1]
        del view
        s.run("smooth")
        s.run("copy_back", margin=1)
    assert s.errors == errors


def test_a_ghost_copy_that_changes_nothing_counts():
    s = Script()
    s.dh.fill("u", 0.0)
    s.dh.cpu_arrays["u"][0] = s.dh.cpu_arrays["u"][-2]
    s.run("smooth")
    assert s.errors == []


def test_wall_values_set_by_hand_or_once_are_correct():
    s = Script(periodicity=(True, False))
    for step in range(4):
        s.dh.cpu_arrays["u"][:, 0] = step
        s.steps(1)
    assert s.errors == []


@pytest.mark.parametrize(("margin", "errors"), [(1, []), (2, [("stale-ghost", "v", 4)])])
def test_one_deep_exchange_serves_two_kernels_if_the_first_sweeps_a_ghost_layer(margin, errors):
    s = Script(default_ghost_layers=2)
    for _ in range(4):
        s.exchange()
        s.run("smooth", margin)
        s.run("relax", margin=2)
    assert s.errors == errors


@pytest.mark.parametrize(("between", "errors"), [(True, []), (False, [("stale-ghost", "u", 3)])])
def test_red_black_sweeps_need_an_exchange_between_the_colours(between, errors):
    s = Script()
    update = ps.Assignment(u.center, KERNELS["smooth"][1])
    first = ps.DEFAULTS.spatial_counters[0]
    red, black = (
        ps.create_kernel(
            update,
            iteration_slice=ps.make_slice[1:-1, 1 + int_rem(first + colour, 2) : -1 : 2],
            skip_independence_check=True,
        ).compile()
        for colour in (0, 1)
    )
    for _ in range(3):
        s.exchange()
        s.dh.run_kernel(red)
        if between:
            s.exchange()
        s.dh.run_kernel(black)
    assert s.errors == errors


def test_a_pointwise_sweep_is_no_error_but_does_not_refresh_ghost_cells():
    s = Script()
    s.exchange()
    s.run("smooth")
    s.run("copy_back")
    assert s.errors == []
    s.run("smooth")
    assert s.errors == [("stale-ghost", "u", 1)]


def test_one_step_in_a_thousand_is_found_and_named():
    s = Script()
    for step in range(1000):
        if step != 617:
            s.exchange()
        s.run("smooth")
        s.dh.swap("u", "v")
    (error,) = s.dh.graph().check().errors
    assert (error.code, error.count, error.first_step) == ("stale-ghost", 1, 617)


def test_without_compared_values_a_view_hides_the_mistake_and_says_so():
    s = Script(check=False)
    s.run("smooth")
    assert [(f.code, f.array) for f in s.dh.graph().check()] == [("unseen", "u")]


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_missing_download_is_found_after_any_number_of_swaps(gpu, steps):
    gpu.steps(steps)
    gpu.dh.max("u")
    gpu.dh.to_cpu("u")
    gpu.dh.max("u")
    assert gpu.errors == [("stale-host", "u", 1)]


@pytest.mark.parametrize("sides", [(True, False), (False, True)])
def test_swapping_both_sides_is_correct(gpu, sides):
    for _ in range(3):
        gpu.exchange()
        gpu.run("smooth")
        for side in sides:
            gpu.dh.swap("u", "v", gpu=side)
    gpu.dh.to_cpu("u")
    gpu.dh.gather_array("u")
    assert gpu.errors == []


def test_swapping_on_the_host_between_transfers_is_correct(gpu):
    for _ in range(3):
        gpu.dh.all_to_gpu()
        gpu.exchange()
        gpu.run("smooth")
        gpu.dh.all_to_cpu()
        gpu.dh.swap("u", "v", gpu=False)
    gpu.dh.gather_array("u")
    assert gpu.errors == []


def test_swapping_a_download_is_correct_whatever_the_device_does_next(gpu):
    gpu.exchange()
    gpu.run("smooth")
    gpu.dh.all_to_cpu()
    gpu.dh.swap("u", "v", gpu=False)
    gpu.dh.gather_array("u")
    gpu.dh.run_kernel(ps.create_kernel(ps.Assignment(v.center, 0.0), target=GPU).compile())
    assert gpu.errors == []


def test_one_swap_on_the_wrong_side_is_found(gpu):
    for step in range(20):
        gpu.exchange()
        gpu.run("smooth")
        gpu.dh.swap("u", "v", gpu=step != 7)
    assert gpu.errors == [("wrong-side-swap", "u", 1)]


def test_keeping_the_last_download_as_history_is_correct(gpu):
    gpu.dh.add_array("before", gpu=False)
    for _ in range(3):
        gpu.steps(2)
        gpu.dh.swap("u", "before", gpu=False)
        gpu.dh.to_cpu("u")
        gpu.dh.gather_array("u") - gpu.dh.gather_array("before")
    assert gpu.errors == []


def test_uploading_over_a_scratch_array_is_correct(gpu):
    for _ in range(3):
        gpu.dh.to_cpu("u")
        gpu.dh.cpu_arrays["u"][3, 3] += 1.0
        gpu.dh.all_to_gpu()
        gpu.steps(3)
    assert gpu.errors == []


@pytest.mark.parametrize("steps", [2, 3])
def test_starting_again_from_the_same_values_is_correct(gpu, steps):
    for height in (1.0, 1.0, 2.0):
        gpu.dh.cpu_arrays["u"][...] = np.eye(10, 8) * height
        gpu.dh.to_gpu("u")
        gpu.steps(steps)
    assert gpu.errors == []


@pytest.mark.parametrize("steps", [2, 3])
def test_patching_an_array_that_was_not_downloaded_loses_the_rest(gpu, steps):
    gpu.steps(steps)
    gpu.dh.cpu_arrays["u"][3, 3] = 5.0
    gpu.dh.to_gpu("u")
    gpu.steps(1)
    assert gpu.errors == [("lost-write", "u", 1)]


def test_a_fill_of_a_slice_uploads_the_old_rest(gpu):
    gpu.steps(2)
    gpu.dh.fill("u", 5.0, slice_obj=ps.make_slice[2:4, 2:4])
    assert gpu.errors == [("lost-write", "u", 1)]


def test_a_download_over_a_host_write_loses_it(gpu):
    gpu.dh.cpu_arrays["u"][3, 3] = 5.0
    gpu.dh.to_cpu("u")
    assert gpu.errors == [("lost-write", "u", 1)]


def test_a_replaced_array_must_be_uploaded(gpu):
    gpu.dh.cpu_arrays["u"] = np.ones_like(gpu.dh.cpu_arrays["u"])
    gpu.steps(1)
    assert gpu.errors == [("stale-device", "u", 1)]


def test_taking_an_outdated_array_is_a_note_since_a_read_cannot_be_seen(gpu):
    gpu.steps(3)
    gpu.dh.cpu_arrays["u"].sum()
    assert gpu.errors == []
    assert "unseen" in [note.code for note in gpu.dh.graph().check()]


@pytest.mark.parametrize(("first", "errors"), [(4, []), (3, [("stale-binding", "u", 1)])])
def test_a_time_loop_cannot_run_again_after_an_odd_number_of_steps(first, errors):
    s = Script(periodicity=False)
    loop = s.dh.create_timeloop(steps=2)
    loop.add_single_step_function(lambda: s.steps(1))
    for _ in range(2):
        loop.add_call(kernel("smooth"), s.dh.get_kernel_kwargs(kernel("smooth")))
        s.dh.swap("u", "v")
    loop.run(first)
    loop.run(4)
    assert s.errors == errors


def test_a_last_upload_over_scratch_that_was_read_is_correct(gpu):
    gpu.steps(3)
    gpu.dh.to_cpu("u")
    gpu.dh.all_to_gpu()
    assert gpu.errors == []


def with_the_handler(dh, upload):
    copy = dh.array_handler.upload if upload else dh.array_handler.download
    copy(dh.gpu_arrays["u"], dh.cpu_arrays["u"])


def over_several_lines(dh, upload):
    device = dh.gpu_arrays["u"]
    host = dh.cpu_arrays["u"]
    if upload:
        device.set(host)
    else:
        device.get(out=host)


@pytest.mark.parametrize("transfer", [with_the_handler, over_several_lines])
def test_a_transfer_by_hand_counts_even_where_it_changes_nothing(gpu, transfer):
    dh = gpu.dh
    for steps in (0, 2, 3, 0):
        dh.cpu_arrays["u"][:6] = steps
        transfer(dh, upload=True)
        gpu.steps(steps)
        transfer(dh, upload=False)
        dh.gather_array("u")
    for _ in range(2):
        gpu.run("copy_back", margin=1)
        transfer(dh, upload=False)
        dh.gather_array("u")
    assert gpu.errors == []


def test_a_transfer_by_hand_counts_through_views_that_were_kept(gpu):
    device, host = gpu.dh.gpu_arrays["u"], gpu.dh.cpu_arrays["u"]
    for _ in range(3):
        gpu.steps(2)
        device.get(out=host)
        gpu.dh.gather_array("u")
        host[3, 3] += 1.0
        device.set(host)
    assert gpu.errors == []


def test_a_transfer_by_hand_counts_for_the_cells_that_it_covers(gpu):
    gpu.steps(2)
    gpu.dh.cpu_arrays["u"][:5] = gpu.dh.gpu_arrays["u"][:5].get()
    gpu.dh.gather_array("u", ps.make_slice[:4, :])
    assert gpu.errors == []
    gpu.dh.gather_array("u")
    assert gpu.errors == [("stale-host", "u", 1)]


def test_taking_both_copies_is_no_transfer(gpu):
    device, host = gpu.dh.gpu_arrays["u"], gpu.dh.cpu_arrays["u"]
    host[3, 3] = float(device[3, 3]) + 1.0
    del device, host
    gpu.steps(1)
    assert gpu.errors == [("stale-device", "u", 1)]


def test_a_missing_upload_is_that_alone_whatever_fresh_memory_held(device):
    dh = graphdh.create_data_handling((8, 6), default_target=GPU, check=True)
    dh.add_array("u")
    dh.add_array("v")
    dh.cpu_arrays["u"][3, 3] = 12345.0  # as if the rest had been given the values that were there
    dh.run_kernel(kernel("smooth", GPU, device.simulated))
    assert [error.code for error in dh.graph().check().errors] == ["stale-device"]


def test_an_exchange_before_the_swap_is_named():
    s = Script()
    s.exchange()
    for _ in range(3):
        s.run("smooth")
        s.exchange()
        s.dh.swap("u", "v")
    assert [e.help for e in s.dh.graph().check().errors] == ["move that exchange after the swap"]


def test_neumann_walls_may_come_before_the_exchange_of_a_periodic_channel():
    script = Script(periodicity=(True, False))
    walls = BoundaryHandling(script.dh, "u", [(0, 1), (0, -1), (1, 0), (-1, 0)], openmp=False)
    for side in (0, -1):
        walls.set_boundary(Neumann("wall"), ps.make_slice[:, side])
    for _ in range(5):
        walls()
        script.exchange()
        script.run("smooth")
        script.dh.swap("u", "v")
    assert not script.dh.graph().check().errors


def test_wall_values_stored_in_each_step_never_go_out_of_date():
    script = Script()
    for _ in range(6):
        for wall in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
            script.dh.cpu_arrays["u"][wall] = 2.0
        script.run("smooth")
        script.dh.swap("u", "v")
    assert not script.dh.graph().check().errors


def test_fresh_memory_that_holds_some_of_the_values_stored_raises_no_alarm():
    dh = graphdh.create_data_handling((8, 6), True, check=True)
    dh.add_arrays("u, v")
    noise = np.random.default_rng(0).random((10, 8))
    memory = dh._table.names["host"]["u"].array
    memory[...] = noise  # as a freed array of an earlier run leaves it
    memory[1:-1, 1:-1] = 0.0
    dh.cpu_arrays["u"][...] = noise
    kernel("smooth")(u=dh.cpu_arrays["u"], v=dh.cpu_arrays["v"])
    assert not dh.graph().check().errors
