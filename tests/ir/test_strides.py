import numpy as np
import pytest

from graphdh.ir.strides import strided_copy

CELLS = np.arange(60.0).reshape(3, 4, 5)


@pytest.mark.parametrize("view", [CELLS, CELLS.T, CELLS[::-1, 1:, ::2], CELLS[1, 2, 3, ...]])
def test_a_copy_keeps_values_strides_and_alignment(view):
    copy = strided_copy(view)
    assert (copy == view).all()
    assert copy.strides == view.strides
    assert copy.ctypes.data % 64 == view.ctypes.data % 64
    assert not np.shares_memory(copy, view)
