"""Small programs written by hand, shaped like the ones that scripts leave."""

from dataclasses import replace

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Name, Side
from graphdh.ir.kernel import Access, Kernel
from graphdh.ir.program import Program

GRID = Buffer(0, "", Side.HOST, shape=(6, 6), ghost_layers=1, periodic=(True, True))
STAR = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))


def host(array):
    return Name(0, array, Side.HOST)


def device(array):
    return Name(0, array, Side.DEVICE)


def buffer_for(name, generation=0):
    geometry = {"shape": GRID.shape, "ghost_layers": 1, "periodic": GRID.periodic}
    return Buffer(name.handling, name.array, name.side, generation, strides=(48, 8), **geometry)


def allocate(*names):
    return [ops.Allocate(name, buffer_for(name)) for name in names]


def fill(target, cells=GRID.cells, value=0.0, **more):
    return ops.Fill(target, cells, scalars=(("value", value),), **more)


def exchange(target, **more):
    return ops.Exchange(target, GRID.mirrors, **more)


def transfer(source, **more):
    return ops.Transfer(source, source.other_side, GRID.cells, **more)


def gather(source, **more):
    return ops.HostCall("gather_array", (ops.Effect.exact(source, GRID.inner),), **more)


def stencil(name, source, target, **more):
    """A five-point kernel on the inner cells."""
    reach = GRID.inner
    for offset in STAR:
        reach |= GRID.inner.shifted(offset)
    accesses = (*(Access("src", 0, offset) for offset in STAR), Access("dst", 0, (0, 0), True))
    formula = ("dst[0, 0] = (src[1, 0] + src[-1, 0] + src[0, 1] + src[0, -1]) / 4",)
    kernel = Kernel(name, target.side, accesses, formula, operations=4, bytes_per_cell=16)
    arguments = (
        ops.Argument("src", ops.Effect.exact(source, reach)),
        ops.Argument("dst", ops.Effect.exact(target, write=GRID.inner)),
    )
    return ops.Launch(kernel, arguments, (range(1, 5),) * 2, 16, **more)


def heat(steps=10, first="u", second="u_next", kernel="diffuse", site=None):
    u, u_next = host(first), host(second)
    step = (exchange(u), stencil(kernel, u, u_next, site=site), ops.Swap(u, u_next))
    body = (*allocate(u, u_next), fill(u), fill(u_next), ops.Loop(steps, step), gather(u))
    return Program(body, title="heat")


def distinct(count):
    """About `count` ops on eight arrays, no two alike, so that nothing rolls."""
    names = [host(f"a{index}") for index in range(8)]
    body = [*allocate(*names), *map(fill, names)]
    for index in range((count - len(body)) // 2):
        source, target = names[index % 8], names[(index + 1 + index // 8 % 7) % 8]
        site = ops.Site("many.py", index + 1, f"step({index})")
        body += [exchange(source, site=site), stencil(f"k{index}", source, target, site=site)]
    return Program(tuple(body), title="many")


def naive_gpu(steps=50):
    """Moves every array both ways on every step."""
    every = ops.Within.ALL_TRANSFERS
    arrays = [host("u"), host("u_next"), host("conductivity")]
    u, u_next, conductivity = (name.other_side for name in arrays)
    diffuse = stencil("diffuse", u, u_next, site=ops.Site("port.py", 30, "dh.run_kernel(diffuse)"))
    coefficient = ops.Argument("k", ops.Effect.exact(conductivity, GRID.inner))
    step = (
        *(
            transfer(name, site=ops.Site("port.py", 28, "dh.all_to_gpu()", within=every))
            for name in arrays
        ),
        exchange(u),
        replace(diffuse, arguments=(*diffuse.arguments, coefficient), seconds=2e-6),
        ops.Swap(u, u_next),
        *(
            transfer(n.other_side, site=ops.Site("port.py", 32, "dh.all_to_cpu()", within=every))
            for n in arrays
        ),
    )
    setup = (*allocate(*arrays, u, u_next, conductivity), ops.View(arrays[0], GRID.cells))
    body = (*setup, *map(fill, arrays[1:]), ops.Loop(steps, step), gather(arrays[0]))
    return Program(body, title="port.py")


def with_output(outputs=20, steps=100):
    """An inner loop of steps, and a look at the result after each run of it."""
    *setup, loop, output = heat(steps).body
    return Program((*setup, ops.Loop(outputs, (loop, output))), title="with output")


def two_levels(exchanges):
    """Two handlings that share their lines, and make `exchanges[level]` exchanges in a step."""
    lines = "dh.fill('u', 0)", "sync()", "dh.run_kernel(smooth)", "dh.swap('u', 'v')"
    filling, syncing, smoothing, swapping = (
        ops.Site("levels.py", *at) for at in enumerate(lines, 1)
    )
    setup, step = [], []
    for level, times in enumerate(exchanges):
        u, v = Name(level, "u", Side.HOST), Name(level, "v", Side.HOST)
        setup += (*allocate(u, v), fill(u, site=filling), fill(v, site=filling))
        step += [exchange(u, site=syncing)] * times
        step += (stencil("smooth", u, v, site=smoothing), ops.Swap(u, v, site=swapping))
    return Program((*setup, ops.Loop(9, tuple(step))), title="levels.py")


ODD_NAMES = (
    'say "hi"',
    "<b>x</b>",
    "</script><!--",
    "back\\slash\\N\\",
    "{a|b} [c]",
    "=1+1",
    "&amp; &#65; #35;",
    "*a* _b_ `c` $$x$$",
    "温度 θ поле",
    'x bb="0,0,1,1"];',
)


def odd(name):
    """A program in which `name` is an array, a kernel, a file, a source line and the title."""
    program = heat(first=name, kernel=name, site=ops.Site(name.replace("/", ""), 3, name))
    return replace(program, title=name)


def all_odd():
    """The loops of `odd` for all of ODD_NAMES, one after another."""
    programs = (heat(first=name, second=f"v{i}", kernel=name) for i, name in enumerate(ODD_NAMES))
    return Program(tuple(node for program in programs for node in program.body))
