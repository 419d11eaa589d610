import numpy as np
import pytest

from graphdh.ir.strides import LINE, PAGE, stagger, strided_copy

CELLS = np.arange(60.0).reshape(3, 4, 5)


@pytest.mark.parametrize("view", [CELLS, CELLS.T, CELLS[::-1, 1:, ::2], CELLS[1, 2, 3, ...]])
def test_a_copy_keeps_values_strides_and_alignment(view):
    copy = strided_copy(view)
    assert (copy == view).all()
    assert copy.strides == view.strides
    assert copy.ctypes.data % 64 == view.ctypes.data % 64
    assert not np.shares_memory(copy, view)


@pytest.mark.parametrize("shape", [(130, 130), (4098, 4098), (258, 258, 258), (100,)])
def test_staggered_arrays_keep_their_rows_apart_in_a_page(shape):
    strides = np.cumprod([8, *shape[:-1]]).tolist()
    first, second = (
        address + stagger(address, n, strides, 8) for n, address in enumerate((16, 99))
    )
    assert (first + 8) % LINE == (second + 8) % LINE == 0
    for stride in strides:
        for rows in (-1, 0, 1):
            assert 6 * LINE < (second - first + rows * stride) % PAGE < PAGE - 6 * LINE
