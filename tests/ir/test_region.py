import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from graphdh.ir.region import EMPTY, Region

SHAPE = (2, 4, 5)
masks = arrays(bool, SHAPE)
axes = st.builds(range, st.integers(0, 5), st.integers(0, 6), st.integers(1, 3))


@given(masks, masks)
def test_the_algebra_is_that_of_masks(a, b):
    left, right = Region.of_mask(a), Region.of_mask(b)
    assert (left | right) is Region.of_mask(a | b)
    assert (left & right) is Region.of_mask(a & b)
    assert (left - right) is Region.of_mask(a & ~b)
    assert (left <= right) == (not (a & ~b).any())


@given(masks)
def test_every_view_of_a_region_shows_the_same_cells(mask):
    region, painted = Region.of_mask(mask), np.zeros(SHAPE, int)
    for box in region.boxes():
        painted[np.ix_(*box)] += 1
    assert (painted == mask).all()
    assert (region.mask(SHAPE) == mask).all()
    assert region.size == mask.sum()
    assert region.projected() is Region.of_mask(mask.any(axis=0))
    assert region.at(1) is Region.of_mask(mask[1])
    assert pickle.loads(pickle.dumps(region)) is region


@given(masks)
def test_cells_may_repeat_and_come_in_any_order(mask):
    cells = np.argwhere(mask)
    assert Region.of_cells(np.r_[cells[::-1], cells]) is Region.of_mask(mask)


@given(masks)
def test_a_spatial_shift_leaves_components_alone(mask):
    shifted = Region.of_mask(mask).shifted((2, 1))
    assert shifted is Region.of_mask(np.pad(mask, ((0, 0), (2, 0), (1, 0))))


@given(axes, axes)
def test_a_box_may_have_steps(rows, columns):
    mask = np.zeros((6, 6), bool)
    mask[rows.start : rows.stop : rows.step, columns.start : columns.stop : columns.step] = True
    assert Region.box(rows, columns) is Region.of_mask(mask)


def test_regions_of_different_dimensions_do_not_combine():
    assert Region.box(range(2)) | EMPTY is Region.box(range(2))
    with pytest.raises(ValueError, match=r"regions of \d and \d axes"):
        Region.box(range(2)) | Region.box(range(2), range(2))


@given(st.integers(0, 2**32), st.integers(0, 59), st.integers(1, 30))
def test_a_small_region_combines_with_one_of_many_bands_as_masks_do(seed, start, length):
    random = np.random.default_rng(seed)
    many, few = random.random((60, 2)) < 0.5, np.zeros((60, 2), bool)
    few[start : start + length] = random.random((60, 2))[start : start + length] < 0.7
    for a, b in ((many, few), (few, many)):
        left, right = Region.of_mask(a), Region.of_mask(b)
        assert (left | right) is Region.of_mask(a | b)
        assert (left & right) is Region.of_mask(a & b)
        assert (left - right) is Region.of_mask(a & ~b)
