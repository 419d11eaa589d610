"""Serial scripts on a `PatchData`, as in `mpi_cases`. Three ranks cut their patches along y."""

import numpy as np
import pystencils as ps
import sympy as sp
from pystencils.grids import Patch, PatchData, TensorField
from support.mpi import error_messages


def _noise(array):
    array[...] = np.random.default_rng(0).random(array.shape)


def plate_on_vertices():
    """Fields without ghost layers, in two containers, with coordinates and a reduction."""
    sizes = ps.symbols("N_:2", ps.index_t)
    patch = Patch("plate", (-1, 0), (2, 1), num_vertices=sizes)
    old, new, source = (TensorField(name, patch.vertices) for name in ("old", "new", "source"))
    change, rate = ps.TypedSymbol("change", "float64"), sp.Symbol("rate")

    @ps.flow.operator(ispace=patch.vertices[1:-1, 1:-1])
    def relax(eq):
        around = old[1, 0]() + old[-1, 0]() + old[0, 1]() + old[0, -1]()
        eq.store[new()] = around / 4 + rate * source[0, 1]() * patch.vertex()[1]
        eq.reduce[change, "+"] = (around / 4 - old()) ** 2

    @ps.flow.operator(ispace=patch.vertices[:, 0:1])
    def wrap(eq):  # within the array, and so not by the domain's length
        eq.store[new()] = new[0, 8]()
        eq.store[new[0, 9]()] = new[0, 1]()

    data = PatchData(patch, {sizes: (7, 10), rate: 0.1}, fields=[old])
    material = PatchData(patch, {sizes: (7, 10)}, fields=[source])
    _noise(material[source])
    data[old][0] = np.linspace(0, 1, 10)
    data.add_field(new, copy_of=old)
    data.add_reduction(change, 2.0)
    changes = []
    for step in range(5):
        relax(data, material)
        wrap(data)
        data[old], data[new] = data[new], data[old]
        changes.append(data[change][0])
        if step == 2:
            data[old][material[source] > 0.5] *= 0.5
            data[old] += data[new]
            data[rate] = 0.2
    relax.func(**data.args, source=material[source])
    return {"old": data.asnumpy(old), "new": data[new].copy(), "changes": changes}


def lattice_across_its_wrap():
    from lbmpy import lattice

    patch = Patch("channel", (1, 1), num_cells=(5, 9))
    f = lattice.Lattice("f", "D2Q9", patch.cells, layout="fzyx")

    @ps.flow.operator
    def collide(eq):
        eq.store[f.post(...)] = tuple(0.75 * each + sum(f(...)) / 36 for each in f(...))

    wrap, advance = lattice.PeriodicStream(f, (False, True)), lattice.Advance(f)
    walls = [
        ps.flow.Operator(lattice.GridAlignedHBB(f, (side, 0)), ispace=patch.cells[layer, :])
        for side, layer in ((-1, slice(0, 1)), (1, slice(-1, None)))
    ]
    data = PatchData(patch, fields=[f])
    _noise(data[f])
    for _ in range(21):
        for call in (collide, advance, wrap, *walls):
            call(data)
    return {"f": data.asnumpy(f)}


_RING = Patch("ring", (1, 1), num_cells=(4, 9))
_U, _V = (TensorField(name, _RING.cells, ghost_layers=1) for name in "uv")


def _storing(place, value):
    def update(eq):
        eq.store[place] = value

    return ps.flow.operator(update)


def patch_wrapped_once():
    @ps.flow.operator(ispace=_RING.cells[:, 0:1])
    def wrap(eq):
        eq.store[_U[0, -1]()] = _U[0, 8]()
        eq.store[_U[0, 9]()] = _U()

    smooth = _storing(_V(), (_U[0, 1]() + _U[0, -1]()) / 2)
    data = PatchData(_RING, fields=[_U, _V])
    _noise(data[_U])
    wrap(data)
    for _ in range(4):
        smooth(data)
        data.swap(_U, _V)
    return {"u": data.asnumpy(_U)}


def patch_refusals():
    """None of these gets as far as compiling a kernel."""
    bare, plain = TensorField("bare", _RING.cells), ps.fields("plain: [2D]")
    data = PatchData(_RING, fields=[_U, _V, bare])
    far = ps.flow.Operator(_storing(_V(), _U[0, 2]()).graph, ispace=_RING.cells[:, :-1])
    legacy = ps.create_kernel(ps.Assignment(plain.center, 1)).compile()

    class Ones(TensorField):
        def create_ndarray(self, *arguments, **keywords):
            return super().create_ndarray(*arguments, **keywords) + 1

    attempts = {
        "far": lambda: far(data),
        "absolute": lambda: _storing(_V(), _U[0, -ps.DEFAULTS.spatial_counters[1]]())(data),
        "in place": lambda: _storing(_U(), _U[0, -1]() / 2)(data),
        "outside": lambda: _storing(_V(), bare[0, 1]())(data),
        "own array": lambda: _storing(_V(), _U())(data, u=np.zeros((6, 11))),
        "other layers": lambda: _storing(_V(), _U())(data, u=data[bare]),
        "legacy": lambda: legacy(plain=data[bare]),
        "replace": lambda: data.set_data(_U, np.zeros((6, 11))),
        "swap": lambda: data.swap(_U, bare),
        "own class": lambda: data.add_field(Ones("ones", _RING.cells)),
        "thick": lambda: data.add_field(TensorField("thick", _RING.cells, ghost_layers=4)),
    }
    return error_messages(attempts)
