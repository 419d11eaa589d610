from itertools import permutations

import numpy as np
import pystencils as ps
import pytest
from pystencils.field import create_numpy_array_with_layout
from pystencils.gpu.gpu_array_handler import GPUArrayHandler
from support.devices import device  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("layout", list(permutations(range(3))))
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 1, 4)])
def test_a_device_copy_has_the_base_that_stocks_transfers_rely_on(device, layout, shape):
    pinned = device.handler.pinned_numpy_array(layout, shape, np.float32)
    array = device.handler.to_gpu(pinned)
    assert array.strides == pinned.strides
    if isinstance(pinned.base, np.ndarray):
        assert array.base.shape == pinned.base.shape


@pytest.mark.parametrize(
    "host",
    [
        create_numpy_array_with_layout((3, 5, 2), (2, 1, 0), alignment=64),
        np.ones((4, 6))[::-1, 1::2],
        np.ones(12).reshape(3, 4),
        np.ones(3, np.dtype([("x", "i4"), ("q", "f8")], align=True)),
        np.ones((0, 3)),
    ],
    ids=["padded", "strided", "reshaped", "struct", "empty"],
)
def test_a_device_copy_keeps_the_strides_and_survives_a_round_trip(device, host):
    array = device.handler.to_gpu(host)
    assert array.strides == host.strides
    host[...] = np.arange(host.size).reshape(host.shape)
    expected = host.copy()
    device.handler.upload(array, host)
    host[...] = 4
    device.handler.download(array, host)
    assert (host == expected).all()


def test_a_handler_of_the_scripts_own_takes_the_leases_of_both_sides(device):
    dh = ps.create_data_handling((4, 3), default_target=ps.Target.GPU)
    dh.add_array("f", values_per_cell=3, layout="zyxf")
    own = GPUArrayHandler(dh.gpu_arrays["f"].device.id)
    values = np.random.default_rng(0).random((6, 5, 3))
    dh.cpu_arrays["f"][...] = values
    own.upload(dh.gpu_arrays["f"], dh.cpu_arrays["f"])
    with dh.gpu_arrays["f"].device:
        dh.gpu_arrays["f"] *= 2
    own.download(dh.gpu_arrays["f"], dh.cpu_arrays["f"])
    assert (dh.cpu_arrays["f"] == 2 * values).all()
