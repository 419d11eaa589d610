import gc

import numpy as np
import pytest
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure
from pystencils.datahandling import SerialDataHandling
from support.simulations import Heat, assert_same, diffusion

import graphdh


def recorded(**options):
    return Heat(graphdh.create_data_handling, **options)


def test_the_mapping_behaves_as_stocks_dictionary():
    arrays = recorded().dh.cpu_arrays
    assert type(arrays["u"]) is np.ndarray
    assert arrays.u is arrays["u"] is {**arrays}["u"] is arrays.copy()["u"]
    assert (list(arrays), len(arrays), arrays.missing, "v" in arrays) == (
        ["u", "v", "w"],
        3,
        None,
        True,
    )
    del arrays.w
    with pytest.raises(KeyError):
        arrays["w"]
    with pytest.raises(TypeError, match="'w' must be an array"):
        arrays["w"] = [1.0]


@pytest.mark.parametrize(
    "keep",
    [
        lambda dh: dh.cpu_arrays["u"],
        lambda dh: dh.cpu_arrays["u"][1:].T,
        lambda dh: np.ma.masked_array(dh.gather_array("u")),
        lambda dh: memoryview(dh.cpu_arrays["u"]),
        lambda dh: np.lib.stride_tricks.sliding_window_view(dh.cpu_arrays["u"], (2, 2)),
        lambda dh: next(dh.iterate())["u"],
    ],
)
def test_a_view_of_any_kind_is_seen_for_as_long_as_it_lives(keep):
    heat = recorded()
    view = keep(heat.dh)
    heat.run(2)
    assert "held" in str(heat.dh.graph())
    del view
    heat.run(1)
    start = len(heat.dh.call_queue)
    heat.run(2)
    assert len(heat.dh.call_queue) == start + 6


@pytest.mark.parametrize("fast", [False, True])
def test_an_animation_shows_stocks_frames(fast):
    frames = []
    for heat in (Heat(), recorded(fast=fast)):
        figure = Figure()
        image = figure.subplots().imshow(heat.dh.gather_array("u"))

        def update(_, heat=heat, image=image):
            image.set_array(heat.run(15).dh.gather_array("u"))
            frames.append(np.array(image.get_array()))

        FuncAnimation(figure, update, 3, init_func=list).to_jshtml()
    np.testing.assert_allclose(frames[3:], frames[:3], rtol=1e-13)
    assert "held" not in str(heat.dh.graph())


def test_naming_a_kernel_keeps_none_of_the_callers_views():
    heat, unnamed = recorded(), diffusion().kernel.compile()
    gc.disable()
    try:
        unnamed(**heat.dh.cpu_arrays, rate=0.1)
        start = len(heat.run(1).dh.call_queue)
        assert len(heat.run(1).dh.call_queue) == start + 3
    finally:
        gc.enable()


def test_a_block_alone_is_no_view():
    heat = recorded()
    block = next(heat.dh.iterate())
    assert "held" not in str(heat.run(2).dh.graph())
    assert block.shape == (9, 7)


def replace_by_a_new_array(dh):
    dh.cpu_arrays["u"] = dh.cpu_arrays["u"] * 0.9


def trade_entries(dh):
    dh.cpu_arrays["u"], dh.cpu_arrays["w"] = dh.cpu_arrays["w"], dh.cpu_arrays["u"]


def update_in_place(dh):
    dh.cpu_arrays["u"] += 1


def assign_the_mapping(dh):
    dh.cpu_arrays = {**dh.cpu_arrays, "u": np.ones_like(dh.cpu_arrays["u"])}


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    "change", [replace_by_a_new_array, trade_entries, update_in_place, assign_the_mapping]
)
def test_entries_may_be_replaced_in_every_step_and_the_loop_still_rolls(change, fast):
    stock, mine = Heat(), recorded(fast=fast)
    for _ in range(200):
        for heat in (stock, mine):
            change(heat.dh)
            heat.step()
    assert_same(mine, stock)
    assert len(str(mine.dh.graph()).splitlines()) < 120


def test_an_array_that_the_script_brought_stays_the_scripts():
    stock, mine = Heat(), recorded(fast=True, compile="always")
    for heat in (stock, mine):
        heat.dh.cpu_arrays["u"] = own = np.ones((9, 7), order="F")
        assert heat.dh.cpu_arrays["u"] is own
        for _ in range(30):
            own[3, 3] += 1
            heat.step()
    assert_same(mine, stock)


def test_fast_arrays_are_staggered_but_keep_values_that_a_subclass_gives_them():
    class Ones(SerialDataHandling):
        def add_array(self, name):
            field = super().add_array(name)
            self.cpu_arrays[name] = np.ones(field.shape, order="F")

    class Both(graphdh.GraphDataHandling, Ones):
        pass

    dh = Both((64, 64), fast=True)
    dh.add_array("u")
    assert (dh.cpu_arrays["u"] == 1).all()

    dh = graphdh.GraphDataHandling((64, 64), fast=True)
    dh.add_arrays("u, v")
    first, second = (dh.cpu_arrays[name][1:].ctypes.data % 4096 for name in "uv")
    assert first % 64 == second % 64 == 0
    assert first != second
