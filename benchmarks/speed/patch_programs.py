"""Random programs on a `PatchData`, for differential.py. They need pystencils and lbmpy 2.1."""

from itertools import product

import pystencils as ps
import sympy as sp

import graphdh

SIZES = (2, 3, 5, 7, 13, 16, 31)


def along(dim, axis, value, other=0):
    return tuple(value if each == axis else other for each in range(dim))


def compiled(operators):
    with graphdh.trace(simulate_gpu=True):
        for each in operators:
            each.compile_code()


def sizes(draw, patch):
    """Values for the symbols that count a patch's vertices."""
    cells = [draw.choice(SIZES) for _ in patch.num_vertices]
    if len(cells) == 2 and draw.random() < 0.2:
        cells[draw.randrange(2)] = 521
    return {symbol: n + 1 for symbol, n in zip(patch.num_vertices, cells, strict=True)}


def patch_program(draw):
    """Fields with any ghost layers, stencils on slices, periodic copies and a reduction."""
    dim, values = draw.choice((1, 2, 2, 3)), draw.choice(((), (), (2,)))
    dtype, layout = draw.choice(("float64", "float32")), draw.choice(("fzyx", "zyxf", "numpy"))
    target = draw.choice((ps.Target.CPU, ps.Target.CPU, ps.Target.CUDA))
    patch, total = ps.grids.Patch("box", (1,) * dim), ps.TypedSymbol("total", dtype)
    layers = dict(
        zip("abcd", (*[draw.choice((1, 2))] * 2, *draw.choices((0, 1, 2), k=2)), strict=True)
    )
    fields = [
        ps.grids.TensorField(name, patch.cells, values, dtype=dtype, layout=layout, ghost_layers=n)
        for name, n in layers.items()
    ]
    components = list(product(*map(range, values)))

    def operator(stores, ispace, summed=None):
        def update(_eq):
            for place, value in stores:
                _eq.store[place] = value
            if summed is not None:
                _eq.reduce[total, "+"] = summed

        options = {"ispace": patch.cells[ispace], "target": target, "default_dtype": dtype}
        return ps.flow.operator(**options)(update)

    def near(field):
        reach = layers[field.name]
        offset = tuple(draw.randint(-reach, reach) for _ in range(dim))
        return field[offset](*draw.choice(components))

    def stencil():
        result, *sources = draw.sample(fields, 3)
        stores = [
            (result(*c), sp.Symbol("s") * sum(near(each) for each in sources * 2) / 4)
            for c in components
        ]
        parts = (slice(None),) * 5 + (slice(0, 1), slice(-1, None), slice(1, None, 2))
        summed = near(sources[0]) if draw.random() < 0.15 else None
        return operator(stores, tuple(draw.choices(parts, k=dim)), summed)

    def wrap(field):
        axis, width = draw.randrange(dim), layers[field.name]
        n = field.get_iteration_limits().bounds[axis]
        ends = draw.sample([(-width, n - width), (n, 0)], draw.choice((1, 2, 2)))
        stores = [
            (field[along(dim, axis, to)](*c), field[along(dim, axis, source)](*c))
            for to, source in ends
            for c in draw.sample(components, draw.randint(1, len(components)))
        ]
        return operator(stores, along(dim, axis, slice(0, width), slice(None)))

    stencils = [stencil() for _ in range(draw.randint(1, 3))]
    wraps = [wrap(f) for f in draw.choices(fields, k=3) if layers[f.name]]
    compiled(stencils + wraps)

    def set_up(draw):
        data = ps.grids.PatchData(patch, sizes(draw, patch), fields=fields, target=target)
        data.add_reduction(total, "+")
        calls = [lambda t, k=k: k(data, s=1 + 0.01 * (t % 3 - 1)) for k in stencils]
        calls += [lambda t, k=k: k(data) for k in wraps]
        calls += [lambda t: data.swap(*fields[:2])] * draw.randrange(2)
        draw.shuffle(calls)
        return (
            lambda: {key.name: data[key] for key in (*fields, total)},
            lambda steps: [call(t) for t in range(steps) for call in calls],
        )

    set_up.on_device = target.is_gpu()
    return set_up


def lattice_program(draw):
    """Any stencil and layout, with walls wherever it is not periodic, and an output."""
    from lbmpy import LBMConfig, LBStencil, lattice

    stencil = LBStencil(draw.choice(("D2Q9", "D2Q9", "D3Q15", "D3Q19")))
    dim, layout = stencil.D, draw.choice(("fzyx", "fzyx", "numpy"))
    target = draw.choice((ps.Target.CPU, ps.Target.CPU, ps.Target.CUDA))
    patch, periodic = ps.grids.Patch("box", (1,) * dim), [draw.random() < 0.6 for _ in range(dim)]
    f = lattice.Lattice("f", stencil, patch.cells, layout=layout)
    rho = ps.grids.TensorField("rho", patch.cells, layout=layout, ghost_layers=draw.randrange(3))
    velocity = ps.grids.TensorField("velocity", patch.cells, (dim,), layout=layout)
    rule = lattice.Collide(f, LBMConfig(stencil=stencil, relaxation_rate=1.3))

    def operator(graph, ispace=None):
        return ps.flow.Operator(graph, ispace=ispace, config=ps.CreateKernelConfig(target=target))

    collide, export = operator(rule), operator(lattice.ExportMacroscopics(f, rule, rho, velocity))
    config = ps.CreateKernelConfig(target=target)
    wrap = lattice.PeriodicStream(f, tuple(periodic), gen_config=config)
    walls = [
        operator(
            lattice.GridAlignedHBB(f, along(dim, axis, side)),
            patch.cells[along(dim, axis, layer, slice(None))],
        )
        for axis in range(dim)
        if not periodic[axis]
        for side, layer in ((-1, slice(0, 1)), (1, slice(-1, None)))
    ]
    compiled([collide, export, *wrap._handlers, *walls])

    def set_up(draw):
        fields = [f, rho, velocity]
        data = ps.grids.PatchData(patch, sizes(draw, patch), fields=fields, target=target)
        calls = [collide, lattice.Advance(f), wrap, *walls, *[export] * draw.randrange(2)]
        return (
            lambda: {field.name: data[field] for field in fields},
            lambda steps: [call(data) for _ in range(steps) for call in calls],
        )

    set_up.on_device = target.is_gpu()
    return set_up
