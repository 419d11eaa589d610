"""A checkpoint must hold each array that the loop carries, and no other."""

from functools import cache

import numpy as np
import pystencils as ps
import pytest
from support.devices import device  # noqa: F401

import graphdh

before, now, after, speed = ps.fields("before, now, after, speed: double[2D]")


@cache
def leapfrog(target, simulated=None):
    value = 2 * now.center - before.center + speed.center * (now[1, 0] - now[-1, 0])
    return ps.create_kernel(ps.Assignment(after.center, value), target=target).compile()


@pytest.fixture
def restart(tmp_path):
    def restart(*files, then=lambda dh: None, shape=(10, 8), target=ps.Target.CPU, simulated=None):
        options = {"default_target": target, "simulate_gpu": bool(simulated), "check": True}
        dh = graphdh.create_data_handling((8, 6), **options)
        for field in dh.add_arrays("before, now, after, speed"):
            dh.fill(field.name, 0.1, ghost_layers=True)
        for names in files:
            saved = {n: np.ones(shape if n == "before" else (10, 8)) for n in names.split()}
            np.savez(tmp_path / "state.npz", **saved)
            dh.load_all(str(tmp_path / "state.npz"))
        then(dh)
        for _ in range(6):
            dh.run_kernel(leapfrog(target, simulated))
            dh.swap("before", "now")
            dh.swap("now", "after")
        return [(each.code, each.array) for each in dh.graph().check().at_least("warning")]

    return restart


LACKS_BEFORE = [("incomplete-restart", "before")]


def test_an_earlier_time_level_is_needed_but_no_coefficient_or_scratch_array(restart):
    assert restart("now") == LACKS_BEFORE
    assert restart("now before") == []


def test_it_is_needed_on_the_device_too(restart, device):  # noqa: F811
    where = {"target": ps.Target.CUDA, "simulated": device.simulated}
    assert restart("now", **where) == LACKS_BEFORE
    assert restart("now", then=lambda dh: dh.all_to_gpu(), **where) == LACKS_BEFORE
    assert restart("now before", **where) == []


def test_an_array_of_another_shape_is_as_good_as_missing(restart):
    assert restart("now before", shape=(8, 6)) == LACKS_BEFORE


def test_a_checkpoint_may_be_several_files(restart):
    assert restart("now", "before") == []


def test_a_file_of_coefficients_is_no_checkpoint(restart):
    assert restart("speed") == []


@pytest.mark.parametrize("saved", ["another_name", "after"])
def test_a_checkpoint_may_lack_all_of_the_state(restart, saved):
    assert restart(saved) == [*LACKS_BEFORE, ("incomplete-restart", "now")]


def copy_now(dh):
    dh.cpu_arrays["before"][...] = dh.cpu_arrays["now"]


@pytest.mark.parametrize("then", [copy_now, lambda dh: dh.fill("before", 0.1)])
def test_the_script_may_set_the_array_itself(restart, then):
    assert restart("now", then=then) == []
