"""Seeded random scripts that keep arrays, and reach them between their calls in many ways.

Each notes all that it reads in `seen`, which must come out as it does on stock pystencils.
"""

import random
import signal
from contextlib import redirect_stderr
from io import StringIO
from textwrap import indent

import numpy as np
from support.simulations import diffusion, executed

import graphdh

SET_UP = """
import collections, contextlib, functools, itertools, math, signal, sys, threading, types
import numpy as np
import pystencils as ps

noise = np.random.default_rng(0)
dh = ps.create_data_handling((7, 5), periodicity=True)
for name in "uv":
    dh.add_array(name)
    dh.cpu_arrays[name][...] = noise.random((9, 7))
exchange = dh.synchronization_function(["u"])
kept, inner = dh.cpu_arrays["u"], next(iter(dh.iterate(ghost_layers=False)))["v"]
shown = dh.gather_array("v")
a, b = (np.asfortranarray(noise.random((9, 7))) for _ in range(2))
levels = np.asfortranarray(noise.random((9, 7, 2)))
wavelet = noise.random(16)
seen, log, t, n, x, row = [], [], 0, 0, 0.5, a[2]
params, things = {"rate": 0.1}, [1.0, 2.0]

def see(value):
    seen.append(float(np.sum(np.square(value))))
    return 0.1

def step(rate=0.1, *, times=1):
    for _ in range(times):
        exchange()
        dh.run_kernel(kernel, rate=rate)
        dh.swap("u", "v")
    return rate

def turn():
    global a, b
    kernel(u=a, v=b, rate=0.15)
    a, b = b, a

def nothing(*_, **__):
    return 0.1

def passing_on(function):
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)
    return wrapper

def spying(array):
    def spy(*_):
        return see(array)
    return spy

def reading(array, count):
    try:
        for index in range(count):
            see(array)
            yield index
    finally:
        see(array)

def stepping(count):
    for index in range(count):
        step()
        yield index

def cycle(depth):
    turn()
    if depth:
        cycle(depth - 1)
    step()

def guarded(array):
    guard = Spy(array, at_end=True)
    step()
    turn()

def output(first=None, second=None):
    if first is not None:
        seen.append(first[1].sum())
    if second is not None:
        seen.append(second[1].sum())

def fails(array):
    step()
    turn()
    return 1 / (n - n)

class Spy:
    def __init__(self, array, at_end=False):
        self.array, self.at_end = array, at_end
    def __del__(self):
        if self.at_end:
            see(self.array)
    def __getattr__(self, name):
        return see(self.array)
    def __bool__(self):
        return see(self.array) > 0
    def __index__(self):
        return int(see(self.array)) + 1
    def __format__(self, _):
        return str(see(self.array))
    def __iter__(self):
        return reading(self.array, 3)
    def __exit__(self, *_):
        see(self.array)
    def write(self, _):
        see(self.array)
    __add__ = __radd__ = __getitem__ = __call__ = __enter__ = lambda self, *_: see(self.array)
    __setitem__ = __contains__ = __lt__ = __add__

class Number(float):
    def __radd__(self, other):
        return see(kept) + see(a)

class Simulation:
    def __init__(self):
        self.old, self.new = (np.asfortranarray(noise.random((9, 7))) for _ in range(2))
        self.time, self.hook, self.kernels = 0.0, nothing, [kernel, kernel]
    @property
    def rate(self):
        return 0.1 + 0.01 * math.sin(self.time)
    @property
    def total(self):
        return see(self.old)
    @property
    def limit(self):
        return 0
    @limit.setter
    def limit(self, _):
        see(self.new)
    def advance(self):
        self.kernels[n % 2](u=self.old, v=self.new, rate=self.rate)
        self.old, self.new = self.new, self.old
        self.time += 0.5
        self.hook(self)

class Probed(Simulation):
    def advance(self):
        super().advance()
        self.hook(self)

sim, hook, spy, odd = Probed(), nothing, Spy(kept), Number(1)
box, wrapped = types.SimpleNamespace(item=1.0), passing_on(step)
bound = functools.partial(dh.run_kernel, kernel, rate=0.05)
signal.signal(signal.SIGUSR1, lambda *_: see(kept) + see(a))
"""
SHARED = "a, b, t, n, x, row, hook, spy, things, kept"
ARRAYS = ["kept", "inner", "a", "b", "row", "sim.old", "levels", "a.T[1:]"]

WORK = [
    "step()",
    "step(0.2, times=3)",
    "x = wrapped(rate=0.1 + 0.01 * np.sin(t))",
    'exchange()\ndh.run_kernel(kernel, **params)\ndh.swap("u", "v")',
    'bound()\ndh.swap("u", "v")',
    "turn()",
    "kernel(u=a, v=b, rate=0.1 * wavelet[n % 16])\na, b = b, a",
    "kernel(u=b, v=a, **params)",
    "kernel(u=levels[:, :, n % 2], v=levels[:, :, 1 - n % 2], rate=0.1)\nn += 1",
    "a[0], a[-1] = a[-2], a[1]\na[:, 0] = a[:, -2]\na[:, -1] = a[:, 1]\nturn()",
    "a[0, :] = 1.0\na[-1] = x * 0\nb[:, 0] = b[:, 1]\nturn()",
    "kernel(u=kept, v=b, rate=0.1)",
    "dh.run_kernel(kernel, u=a, rate=0.1)",
    "kernel(**dh.cpu_arrays, rate=0.1)",
    "sim.advance()",
    "pair = [a, b]\nfor _ in range(3):\n    kernel(u=pair[0], v=pair[1], rate=0.1)\n"
    "    pair.reverse()",
    "given = dict(rate=0.1, u=a)\nkernel(v=b, **given)",
    "cycle(2)",
]
IDLE = [
    "t += 0.25",
    "n += 1",
    "log.append((t, f'{t:.2f}'))",
    "hook(n)",
    "x = x + 1 if n % 2 else 0.5",
    "x = box.item + things[0] + 1",
    "row = a[n % 5]",
    "params['rate'] = 0.1 + 0.01 * math.cos(t)",
    "if n < 0:\n    see(a)",
]
REACH = [
    "see(@)",
    "seen.append(float(@[1].sum()))",
    "seen.append(a[3, 3] + kept[2, 2] + shown[1, 1])",
    "seen.append(\n    b[\n        3, 3\n    ]\n)",
    "@[1] += 0.5",
    "@[...] *= 0.9",
    "a[2:4] = b[3:5]",
    "a[1:] = a[:-1]",
    "kept[0] = a[1]",
    "@.fill(0.25)",
    "np.add(@, 0.125, out=@)",
    "seen.append(float(np.max(@)) + len(f'{@.ravel()[1]:.3f}'))",
    "seen.append(sum((step(), kept[3, 3], turn() or a[3, 3])))",
    "seen.append(sum(each for each in row) + sum([turn() or a[2, 2] for _ in range(3)]))",
    "for each in row:\n    turn()\n    seen.append(each)",
    "for each in @:\n    turn()\n    see(each)",
    "x = @[1]\nturn()\nstep()\nsee(x + 1)\nx = 0.5",
    "x = a[[1, 2]]\nturn()\nsee(x)\nx = 0.5",
    "log.append(@)\nturn()\nstep()\nsee(log[-1] + 0)\nlog.pop()",
    "box.item = @\nturn()\nstep()\nsee(box.item + 1)\nbox.item = 1.0",
    "things[0] = Spy(@)\nturn()\nstep()\nx = things[0] + 1\nthings[0] = 1.0",
    "vars(box)['item'] = odd\nturn()\nx = 1 + box.item\nbox.item = 1.0",
    "other = things\nturn()\nother.append(@)\nstep()\nx = things[-1] + 1\nsee(x)\n"
    "x = things.pop().size",
    "out, tap = sys.stdout, Spy(@)\nturn()\nsys.stdout = tap\nprint(n)\nsys.stdout = out",
    "sim.total",
    "sim.limit = 1",
    "sim.hook = spying(sim.old)",
    "sim.hook = nothing",
    "hook = spying(@)",
    "hook = spy",
    "hook = nothing",
    "x = spy.anything + spy[1] + (1 + spy) + (1 in spy) + (spy < 1) + len(f'{spy}')",
    "if spy:\n    spy[0] = 1",
    "for _ in range(spy):\n    step()",
    "try:\n    turn()\n    kernel(u=a, v=b, rate=a[3, 3:4])\nexcept TypeError:\n    see(a)",
    "for _ in spy:\n    step()",
    "with Spy(@):\n    step()\n    turn()",
    "with contextlib.redirect_stdout(Spy(@)):\n    step()\n    turn()\n    print(n)",
    "for _ in reading(@, 4):\n    step()\n    turn()\n    if n % 2:\n        break",
    "things = reading(@, 3)\nfor _ in things:\n    things = [1.0, 2.0]\n    turn()\n    step()",
    "for _ in stepping(3):\n    see(kept)",
    "see([*map(lambda _: turn() or step(), range(3)), a[3, 3], kept[3, 3]])",
    "seen.append(max(map(kept.item, map(int, map(step, [0.1, 0.2])))))",
    "guarded(@)",
    "spy = Spy(@, at_end=True)\nstep()\nturn()\nspy = Spy(kept)",
    "try:\n    fails(@)\nexcept ZeroDivisionError:\n    see(@)",
    "try:\n    turn()\n    step()\n    x = things[7]\nexcept IndexError:\n    see(@)",
    "with contextlib.suppress(KeyError):\n    try:\n        turn()\n        dh.swap('u', 'w')\n"
    "    finally:\n        see(@)",
    "signal.raise_signal(signal.SIGUSR1)",
    "thread = threading.Thread(target=see, args=(@,))\nthread.start()\nthread.join()",
    "asks, done = threading.Lock(), threading.Lock()\nasks.acquire()\ndone.acquire()\n"
    "threading.Thread(target=lambda: (asks.acquire(), see(@), done.release())).start()\n"
    "step()\nturn()\nasks.release()\ndone.acquire()",
    "kept = dh.cpu_arrays['u']",
    "a = a.copy(order='F')",
    "see(dh.gather_array('u'))",
    "see(eval('@'))",
    "for each in (None, sim):\n    step()\n    turn()\nseen.append(a[3, 3] + kept[3, 3])",
    "for _ in range(3):\n    turn()\n    output(first=a)\n    turn()\n    output(second=a)",
    "def record(cells):\n    turn()\n    one = cells[3, 3]\n    turn()\n    turn()\n"
    "    seen.append(one['x'])\nrecord(a.view([('x', float)]))",
    "for each in dh.gather_array('u')[:4, 2]:\n    seen.append(each)\n    step(times=2)",
]
BLOCKS = [
    "for i{d} in range({count}):\n{body}",
    "for i{d}, w{d} in enumerate(wavelet[:{count}]):\n{body}",
    "for i{d} in itertools.count():\n    if i{d} == {count}:\n        break\n{body}",
    "k{d} = 0\nwhile k{d} < {count}:\n    k{d} += 1\n{body}",
    "def f{d}(steps):\n    global "
    + SHARED
    + "\n    for _ in range(steps):\n{inner}\nf{d}({count})",
    "def g{d}():\n    global " + SHARED + "\n{body}\nfor _ in range({count}):\n    g{d}()",
    "def y{d}():\n    global " + SHARED + "\n    for _ in range({count}):\n{inner}\n        yield\n"
    "for _ in y{d}():\n    pass",
]


def script(seed):
    """The statements that follow `SET_UP`."""
    rng = random.Random(seed)

    def statement(depth):
        roll = rng.random()
        if roll < 0.15 and depth < 2:
            return block(depth + 1)
        if roll < 0.7:
            return rng.choice(WORK if roll < 0.5 else IDLE)
        reach = rng.choice(REACH).replace("@", rng.choice(ARRAYS))
        return reach if roll < 0.8 else f"if n % 4 == {rng.randrange(4)}:\n{indent(reach, '    ')}"

    def block(depth):
        lines = [rng.choice(WORK), "n += 1", *(statement(depth) for _ in range(rng.randint(1, 4)))]
        body = indent("\n".join(rng.sample(lines, len(lines))), "    ")
        count = rng.randint(2, 3) if depth > 1 else rng.randint(5, 12)
        return rng.choice(BLOCKS).format(
            d=depth, count=count, body=body, inner=indent(body, "    ")
        )

    return "\n".join([block(1), block(1), *(f"see({each})" for each in ARRAYS)])


def run(source):
    """What it has seen."""
    names = {"kernel": diffusion(), "__name__": "script"}
    handler = signal.getsignal(signal.SIGUSR1)
    try:
        exec(compile(SET_UP + source, "<script>", "exec"), names)
    finally:
        signal.signal(signal.SIGUSR1, handler)
    seen = list(names["seen"])
    names["spy"].at_end = False
    return seen


def compare(source, **options):
    """Run it on stock and traced. Gives the trace's totals."""
    stock = run(source)
    with redirect_stderr(StringIO()), graphdh.trace(**options) as trace:  # They have real faults.
        mine = run(source)
    np.testing.assert_allclose(mine, stock, rtol=1e-11 * options.get("fast", 0), err_msg=source)
    return executed(trace)
