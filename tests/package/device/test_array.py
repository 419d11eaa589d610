import copy
import pickle

import numpy as np
import pytest
from support.devices import device  # noqa: F401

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
