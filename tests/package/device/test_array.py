import copy
import pickle

import numpy as np
import pytest
from support.devices import device, gpu  # noqa: F401

from graphdh.device import DeviceArray, cupy

HOST = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def array(device):  # noqa: F811
    return device.handler.to_gpu(HOST.copy())


def test_values_move_only_when_asked_to(array):
    fetched = array.get()
    array.fill(1)
    assert (fetched == HOST).all()
    array.set(fetched)
    fetched[...] = -1
    assert (array.get() == HOST).all()


def test_slices_and_single_cells_are_views(array):
    array[1:, ::2][0] = 50
    array[2, 3][...] = 60
    array.T[0, 0] = 70
    array[0, 1:3] = array[2, 1:3]
    assert array.get().tolist() == [[70, 9, 10, 3], [50, 5, 50, 7], [8, 9, 10, 60]]


def test_results_stay_on_the_device(array):
    before = array
    array += 1
    results = [2 * array - array, np.sqrt(array * array), array[array > 0].reshape(3, 4)]
    assert array is before
    assert all(type(each) is type(array) and (each.get() == HOST + 1).all() for each in results)
    totals = [array.sum(), np.sum(array), array.min(), array.max(axis=0)[0]]
    assert all(type(each) is type(array) for each in totals)
    assert list(map(float, totals)) == [78, 78, 1, 9]


@pytest.mark.parametrize(
    "mix",
    [
        np.asarray,
        lambda array: array + HOST,
        lambda array: HOST + array,
        lambda array: HOST.copy().__setitem__(..., array),
        lambda array: array.__setitem__(..., HOST),
        lambda array: array.set(HOST.astype(np.float32)),
        lambda array: array.set(HOST[:2]),
    ],
)
def test_host_and_device_do_not_mix_implicitly(array, mix):
    with pytest.raises((TypeError, ValueError)):
        mix(array)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_a_copy_has_memory_of_its_own(array, clone):
    cloned = clone(array)
    array.fill(0)
    assert (cloned.get() == HOST).all()


def test_a_view_has_the_allocation_and_the_base_of_its_array(array):
    view = array[1:].T[2]
    assert view.base is array and array.base is None and view.data.mem is array.data.mem
    assert view.data.ptr - array.data.ptr == 8 * (4 + 2) and view.device == array.device
    assert not (view.flags.c_contiguous or view.flags.owndata)


def test_cupys_functions_give_numpys_values(gpu):  # noqa: F811
    def program(xp, fetch):
        a = xp.linspace(0, 1, 12).reshape(3, 4)
        b = xp.where(a > 0.5, xp.roll(a, 1, axis=0), -xp.ones_like(a))
        b[xp.asarray([0, 2]), 1:] *= xp.arange(3)
        b[1:] = b[:-1]
        xp.copyto(a, xp.concatenate([b[:, 2:], b[:, :2]], axis=1))
        xp.multiply(a, 2, out=b)
        found = b, a.astype(xp.float32).T.copy(), xp.unique(b), xp.linalg.norm(a), a[a.argmax(0), 0]
        return [fetch(each) for each in found]

    for ours, numpys in zip(
        program(gpu.cupy, gpu.cupy.asnumpy), program(np, np.asarray), strict=True
    ):
        assert ours.dtype == numpys.dtype
        np.testing.assert_allclose(ours, numpys, rtol=1e-6)


def test_a_host_array_in_another_order_than_cs_or_fortrans_is_uploaded_in_cs(gpu):  # noqa: F811
    host = np.arange(24.0).reshape(2, 3, 4)
    assert gpu.cupy.asarray(host.T).flags.f_contiguous
    assert gpu.cupy.asarray(host.swapaxes(0, 1)).flags.c_contiguous


def test_setting_a_slice_with_gaps_works_with_a_warning_that_cupy_refuses_it():
    array = DeviceArray(HOST)
    with pytest.warns(RuntimeWarning, match="CuPy"):
        array[:, 1].set(np.zeros(3))
    assert not array.get()[:, 1].any()


def test_what_is_not_simulated_says_so():
    with pytest.raises(AttributeError, match=r"simulated device has no cupy\.ElementwiseKernel"):
        cupy.ElementwiseKernel  # noqa: B018


@pytest.mark.parametrize(
    "write",
    [
        lambda xp, a: xp.multiply(a, 2, a),
        lambda xp, a: xp.clip(a, 2, 5, a),
        lambda xp, a: a[::-1].copy().cumsum(0, None, a),
        lambda xp, a: xp.nan_to_num(a, copy=False),
        lambda xp, a: xp.add.at(a, xp.r_[xp.zeros(2, int), xp.ones(1, int)], 1),
        lambda xp, a: a.__iadd__(xp.mgrid[:3, :4][1]),
        lambda xp, a: a.sort(),
    ],
)
def test_a_function_that_writes_into_an_argument_keeps_its_place_in_the_stream(gpu, write):  # noqa: F811
    def result(xp):
        a = xp.asarray(HOST[:, ::-1].copy())
        a[0, 1] = np.nan
        a += 1
        write(xp, a)
        return a.tolist()

    np.testing.assert_array_equal(result(gpu.cupy), result(np))
