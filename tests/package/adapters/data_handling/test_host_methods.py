import numpy as np
import pystencils as ps
import pytest
from pystencils import make_slice
from support.simulations import SHAPE

import graphdh
from graphdh import DataTransferKind as Kind


def filled(create=graphdh.create_data_handling, **options):
    dh = create(SHAPE, periodicity=True, **options)
    for name, values, dtype, layers in (
        ("u", 1, float, 1),
        ("q", 3, np.float32, 2),
        ("n", 1, np.uint8, 1),
    ):
        field = dh.add_array(name, values, dtype, ghost_layers=layers)
        dh.cpu_arrays[name][...] = 100 * np.random.default_rng(0).random(field.shape)
    return dh


def last_op(dh):
    return dh.graph().program.body[-1]


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda dh: dh.gather_array("q"),
        lambda dh: dh.gather_array("q", make_slice[1:4, 0.5, 1], ghost_layers=True),
        lambda dh: dh.gather_array("q", (slice(None), 2, [0, 2])),
        lambda dh: dh.min("u", make_slice[2:, :]),
        lambda dh: dh.max("q", ghost_layers=True, reduce=False),
        lambda dh: dh.fill("q", 0.1, 1, make_slice[::2, -1], ghost_layers=1),
        lambda dh: dh.fill("n", 7.9, inner_ghost_layers=True),
        lambda dh: dh.reduce_float_sequence([1.5, 2], "sum"),
        lambda dh: dh.reduce_int_sequence([1, 2], "max", all_reduce=True),
        lambda dh: [(b.offset, b.shape, b["q"].tolist()) for b in dh.iterate(make_slice[1:3, :])],
        lambda dh: [field.shape for field in dh.add_arrays("a, b(2)")],
        lambda dh: (dh.to_gpu("u"), dh.all_to_cpu(), dh.is_on_gpu("u"), dh.array_names),
    ],
)
def test_each_method_returns_and_does_what_stocks_does(call, fast):
    stock, mine = filled(ps.create_data_handling), filled(fast=fast)
    expected, actual = call(stock), call(mine)
    assert type(actual) is type(expected)
    np.testing.assert_equal(actual, expected)
    if isinstance(expected, np.ndarray):
        assert actual.flags.writeable == expected.flags.writeable
    for name in "uqn":
        assert (mine.cpu_arrays[name] == stock.cpu_arrays[name]).all()


def test_a_fill_records_the_cells_that_it_changes():
    dh = filled()
    before = dh.cpu_arrays["q"].copy()
    dh.fill("q", -1, 2, make_slice[1::3, 2:4])
    cells = last_op(dh).cells
    changed = np.moveaxis(dh.cpu_arrays["q"] != before, -1, 0)
    assert changed.any()
    assert (cells.mask(changed.shape) == changed).all()


def test_a_gather_records_the_cells_that_it_shows():
    dh = filled()
    dh.gather_array("q", make_slice[1:3, 4, 1])
    assert str(last_op(dh).effects[0].must_read) == "[1:2, 3:5, 6:7]"


def test_a_complex_fill_is_a_write_on_the_host():
    dh = filled()
    dh.add_array("z")
    dh.cpu_arrays["z"] = np.zeros(dh.fields.z.shape, complex)
    dh.fill("z", 1j)
    assert dh.gather_array("z").sum() == 35j
    assert "fill -> z" in str(dh.graph())


def test_min_is_one_record():
    dh = filled()
    start = len(dh.call_queue)
    dh.min("u")
    assert dh.call_queue[start:] == [graphdh.Reduction(dh.fields.u, "min")]


def test_custom_data_is_made_and_moved():
    dh = graphdh.create_data_handling(SHAPE, simulate_gpu=True)
    dh.add_custom_data(
        "notes", lambda: [1], list, lambda g, c: g.extend(c), lambda g, c: c.extend(g)
    )
    dh.all_to_gpu()
    dh.to_cpu("notes")
    assert next(dh.iterate())["notes"] == [1, 1]
    kinds = Kind.HOST_ALLOC, Kind.DEVICE_ALLOC, Kind.HOST_TO_DEVICE, Kind.DEVICE_TO_HOST
    assert list(dh.call_queue) == [graphdh.CustomData("notes", kind) for kind in kinds]


def test_vtk_output_is_stocks_and_rolls(tmp_path):
    for folder, dh in (("stock", filled(ps.create_data_handling)), ("mine", mine := filled())):
        (tmp_path / folder).mkdir()
        fields = dh.create_vtk_writer(str(tmp_path / folder / "fields"), ["u", "q"])
        flags = dh.create_vtk_writer_for_flag_array(
            str(tmp_path / folder / "flags"), "n", {1: "odd"}
        )
        for step in range(0, 30, 10):
            fields(step)
            flags(step)
    files = sorted(path.name for path in (tmp_path / "stock").iterdir())
    assert len(files) == 6
    for name in files:
        assert (tmp_path / "mine" / name).read_bytes() == (tmp_path / "stock" / name).read_bytes()
    assert last_op(mine).count == 3
    assert [call.step for call in mine.call_queue[-6:]] == [0, 0, 10, 10, 20, 20]


def test_a_checkpoint_goes_through_the_device_both_ways(tmp_path):
    path = str(tmp_path / "state")
    source = filled(default_target=ps.Target.CUDA, simulate_gpu=True)
    source.all_to_gpu()
    source.gpu_arrays["u"].fill(4.0)
    source.save_all(path)
    target = graphdh.create_data_handling(SHAPE, default_target=ps.Target.CUDA, simulate_gpu=True)
    target.add_array("u"), target.add_array("q")
    target.load_all(path)
    assert target.call_queue[-2:] == [
        graphdh.FileAccess((target.fields.u,), "load_all", path),
        graphdh.DataTransfer(target.fields.u, Kind.HOST_TO_DEVICE),
    ]
    assert (target.gpu_arrays["u"].get() == 4.0).all()
