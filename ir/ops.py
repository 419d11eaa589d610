"""The ops. Each is immutable and declares its effects, which is what analyses ask for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import chain, repeat, zip_longest
from typing import ClassVar, Self, TypeAlias

from graphdh.ir.buffer import Buffer, Copy, Name, Operand, Side
from graphdh.ir.column import Scalar
from graphdh.ir.kernel import Access, Kernel
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.symbols import ScalarSlot

Lookup: TypeAlias = Callable[[Operand], Operand]

MAX_NESTING = 100
"""Of a site: how many callers, loops and branches may be around it together."""


class Within(StrEnum):
    """A method that makes several calls for one line of the script."""

    NOTHING = ""
    ALL_TRANSFERS = "all-transfers"
    """`all_to_gpu` or `all_to_cpu`."""
    CHECKPOINT = "checkpoint"
    """`save_all` or `load_all`."""
    TIME_LOOP = "time-loop"


class Inserted(StrEnum):
    """Why there is an exchange between ranks that a serial run does not have."""

    FOR_READ = "for-read"
    """What follows reads cells of other ranks."""
    FROM_BOUNDARY = "from-boundary"
    """Boundary kernels, or an operator, have written cells that other ranks hold too."""


class Stored(StrEnum):
    """How much of a buffer the script's statements are known to store into, whatever the values."""

    UNKNOWN = "unknown"
    SOME = "some"
    INNER = "inner"
    """Every inner cell."""
    ALL = "all"
    ALL_WITH_WALLS = "all-with-walls"
    """Every cell, with a separate store that may give ghost cells values of their own."""


class Syntax(StrEnum):
    """A kind of `Construct`."""

    LOOP = "loop"
    """A `for`, a `while` or a comprehension."""
    BRANCH = "branch"
    """An arm of an `if` or a `match`, or any other code that may be skipped."""
    STATEMENT = "statement"
    """One of several lines."""
    TIME_LOOP = "time-loop"
    """The steps of a `TimeLoop` that the line runs, but not its pre- and post-run functions."""


@dataclass(frozen=True)
class Construct:
    """A part of the script's source that has a call inside it."""

    kind: Syntax
    line: int
    """Its first."""
    text: str = ""
    """A loop's header, or the whole of a statement."""
    arm: int = 0
    """Of the branches that have the same `line`, at most one runs."""
    trips: int | None = field(default=None, compare=False, repr=False)
    """For a `for`, the length of what it draws on, if that was plain at the first call in it."""
    runs_out: bool = field(default=False, compare=False, repr=False)
    """Whether it is a `for` that nothing but an exception can end early."""
    is_literal: bool = field(default=False, compare=False, repr=False)
    """Whether its source alone says `trips`, which is then the same in every run."""


@dataclass(frozen=True)
class Site:
    """The innermost line of the user's code, and its text.

    Sites of one line are equal, however the script got there. `place` tells them apart.
    """

    file: str
    line: int
    text: str = ""
    via: str = ""
    """If a library made the call for that line, its name: lbmpy or pystencils."""
    within: Within = Within.NOTHING
    column: int = field(default=0, compare=False, repr=False)
    """Where the call ends, which differs between the calls of one line."""
    function: str = field(default="", compare=False, repr=False)
    """The one that has the line, such as "Solver.step"; none at the top level of a file."""
    inside: tuple[Construct, ...] = field(default=(), compare=False, repr=False)
    """What encloses the call within that function, outermost first."""
    caller: Site | None = field(default=None, compare=False, repr=False)
    """The user's line that called that function."""

    @property
    def has_way(self) -> bool:
        """Whether it was recorded with its callers and constructs, as none of format 1 was."""
        return bool(self.column or self.caller or self.inside)

    def chain(self) -> list[Site]:
        """Its callers from the outermost on, and then itself."""
        sites = [self]
        while caller := sites[-1].caller:
            sites.append(caller)
        return sites[::-1]

    def loops(self) -> list[tuple[str, int]]:
        """The file and line of each loop around it or its callers, outermost first."""
        around = ((link.file, each) for link in self.chain() for each in link.inside)
        kinds = Syntax.LOOP, Syntax.TIME_LOOP
        return [(file, each.line) for file, each in around if each.kind in kinds]

    @cached_property
    def place(self) -> str:
        """Is the same for sites that the script reached in the same way. Quick to hash."""
        return repr([(each, each.column, each.function, each.inside) for each in self.chain()])

    @property
    def statement(self) -> Construct:
        """All the lines of the statement that makes the call."""
        found = (each for each in self.inside if each.kind is Syntax.STATEMENT)
        return next(found, None) or Construct(Syntax.STATEMENT, self.line, self.text)


@dataclass(frozen=True)
class Effect:
    """What an op does to one operand. Each `may` region includes its `must` region.

    Reads are of the values from before the op, whatever it then writes.
    """

    operand: Operand
    must_read: Region = EMPTY
    may_read: Region = EMPTY
    must_write: Region = EMPTY
    may_write: Region = EMPTY

    @staticmethod
    def exact(operand: Operand, read: Region = EMPTY, write: Region = EMPTY) -> Effect:
        return Effect(operand, read, read, write, write)

    @staticmethod
    def possible(operand: Operand, read: Region = EMPTY, write: Region = EMPTY) -> Effect:
        return Effect(operand, may_read=read, may_write=write)

    @property
    def buffer(self) -> Buffer:
        """The operand, in a resolved program."""
        if not isinstance(self.operand, Buffer):
            raise TypeError(f"{self.operand.array!r} is still a name: resolve the program first")
        return self.operand

    def rebound(self, lookup: Lookup) -> Effect:
        operand = lookup(self.operand)
        return Effect(operand, self.must_read, self.may_read, self.must_write, self.may_write)


@dataclass(frozen=True, kw_only=True)
class BaseOp:
    scalars: tuple[tuple[str, Scalar], ...] = ()
    site: Site | None = field(default=None, compare=False)
    seconds: float | None = field(default=None, compare=False)
    """The measured time of one execution."""
    number: int | None = field(default=None, compare=False, repr=False, metadata={"saved": False})
    """Its position in the program that `numbered` was given. Its copies keep it."""

    external: ClassVar[bool] = False
    """Whether it deals with the script or with files, so that it stays, and stays in order."""

    @property
    def effects(self) -> tuple[Effect, ...]:
        return ()

    @property
    def slot(self) -> int | None:
        """In a plan: the number of the slot that holds its scalars, if it takes any."""
        return next((each.number for _, each in self.scalars if isinstance(each, ScalarSlot)), None)

    @property
    def unseen(self) -> str | None:
        """Why the effects are only an upper bound, if they are. Such an op is a barrier."""
        return None

    @property
    def has_peers(self) -> bool:
        """Whether another rank waits for it, so that nothing known here can show it needless."""
        return False

    def rebound(self, lookup: Lookup) -> Self:
        """The op with `lookup` applied to the operand of each effect."""
        return self


@dataclass(frozen=True)
class Allocate(BaseOp):
    """Give `name` a new buffer, whose cells nothing has written."""

    name: Name
    buffer: Buffer


@dataclass(frozen=True)
class Bind(BaseOp):
    """Give `name` a buffer that exists already, or none."""

    name: Name
    buffer: Buffer | None


@dataclass(frozen=True)
class Swap(BaseOp):
    """Let two names of one side trade buffers. No value moves."""

    first: Name
    second: Name


@dataclass(frozen=True)
class _OnTarget(BaseOp):
    target: Operand

    def rebound(self, lookup: Lookup) -> Self:
        return replace(self, target=lookup(self.target))


@dataclass(frozen=True)
class Fill(_OnTarget):
    """Set `cells` to the scalar "value"."""

    cells: Region

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        return (Effect.exact(self.target, write=self.cells),)


@dataclass(frozen=True)
class Transfer(BaseOp):
    """Copy a whole buffer to the other side."""

    source: Operand
    target: Operand
    cells: Region
    itemsize: int = 8

    @property
    def upload(self) -> bool:
        return self.target.side is Side.DEVICE

    @property
    def nbytes(self) -> int:
        return self.cells.size * self.itemsize

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        return Effect.exact(self.source, self.cells), Effect.exact(self.target, write=self.cells)

    def rebound(self, lookup: Lookup) -> Self:
        return replace(self, source=lookup(self.source), target=lookup(self.target))


@dataclass(frozen=True)
class Exchange(_OnTarget):
    """Refresh ghost cells by making `copies`, in order."""

    copies: tuple[Copy, ...]
    itemsize: int = 8
    kernel: str | None = None
    """The name of the script's kernel that makes the copies, if one does."""
    is_kernel_call: bool = False
    """Whether it counts as that kernel's call. Of one call's exchanges, the first does."""
    inserted: Inserted | None = None
    """Why graphdh put it in, under MPI. None if the script made it."""
    wraps: tuple[int, ...] | None = None
    """For a rank's part of a kernel's copies, which do not show it: the axes that they wrap."""

    @property
    def nbytes(self) -> int:
        return sum(copy.destination.size for copy in self.copies) * self.itemsize

    @property
    def has_peers(self) -> bool:
        return any(copy.peer is not None for copy in self.copies)

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        return (Effect.exact(self.target, *_sources_and_destinations(self.copies)),)


@lru_cache(maxsize=256)
def _sources_and_destinations(copies: tuple[Copy, ...]) -> tuple[Region, Region]:
    return Region.union(c.source for c in copies), Region.union(c.destination for c in copies)


@dataclass(frozen=True)
class Window:
    """The part of a buffer that a NumPy view shows, in bytes from the buffer's first cell."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Argument:
    """The array passed for one field of a kernel, and the kernel's footprint on it."""

    field: str
    effect: Effect
    pinned: bool = False
    """Whether it is bound: the script passed the array itself, and did not leave it to
    `run_kernel`. Traces store the field under this name, which has nothing to do with CUDA's."""
    window: Window | None = None
    """Set if the kernel got a view. `effect` is in the buffer's coordinates all the same."""
    outside: Region = EMPTY
    """Cells beyond the array that the kernel certainly reaches, in the coordinates it sees."""
    points: tuple[Access, ...] = ()
    """Over an index list: the distinct accesses that its entries make, from the entry's cell."""
    stripped: tuple[tuple[int, int], ...] = ()
    """For each spatial axis, the cells below and above that stock's wrapper takes off the array, as
    it does with the ghost layers of `ps.flow`'s fields. The kernel's code indexes what is left."""

    @property
    def first_cell(self) -> tuple[int, ...]:
        """The index in the array of the cell that the kernel's code knows as 0; () stands for 0."""
        return tuple(below for below, _ in self.stripped)


@dataclass(frozen=True)
class Boundaries:
    """What a boundary handling has been told to do, whether or not it has run."""

    handling: int
    array: str
    """The name of the array on which it acts."""
    flags: str
    """That of its flag array."""
    cells: Region
    """Those that belong to one of its boundaries. Spatial axes only."""
    directions: tuple[tuple[int, ...], ...]
    """In which it looks from a cell of the domain for such cells."""
    site: Site | None = field(default=None, compare=False)
    """Where it was last given a boundary."""


@dataclass(frozen=True)
class Launch(BaseOp):
    """Call a kernel."""

    kernel: Kernel
    arguments: tuple[Argument, ...]
    space: tuple[range, ...] | None = None
    """The box of cells visited; None if an index list names them, or if it is unknown.

    It is in the coordinates of the arguments with most ghost layers: see `origin` and `shift`."""
    visits: int = 0
    """How many cells, or entries of the index list, it visits."""
    obstacles: Region = EMPTY
    """The cells that a boundary handling has taken out of the domain. Spatial axes only."""
    boundaries: tuple[Boundaries, ...] = ()
    """Those of every boundary handling of the container whose arrays have this shape."""
    applies: Boundaries | None = None
    """The one that made its index list, if one did."""
    relinked: Region = EMPTY
    """Cells whose links to those boundaries have changed since then. Only `check` finds them."""

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        return tuple(argument.effect for argument in self.arguments)

    @cached_property
    def origin(self) -> tuple[int, ...]:
        """The cell of `space` for which the kernel's counters are 0; () stands for 0."""
        cells = (argument.first_cell for argument in self.arguments) if self.space else ()
        return tuple(map(max, zip_longest(*cells, fillvalue=0)))

    @property
    def counters(self) -> tuple[range, ...]:
        """The values that the kernel's counters take over `space`, if that is known."""
        pairs = zip(self.space or (), chain(self.origin, repeat(0)), strict=False)
        return tuple(range(axis.start - by, axis.stop - by, axis.step) for axis, by in pairs)

    def shift(self, argument: Argument) -> tuple[int, ...]:
        """From a visited cell to the same cell of this argument; () if they have the same index."""
        steps = [a - b for a, b in zip_longest(argument.first_cell, self.origin, fillvalue=0)]
        return tuple(steps) if any(steps) else ()

    @property
    def unseen(self) -> str | None:
        why = self.kernel.opaque
        return why and f"kernel {self.kernel.name!r} was not analysed: {why}"

    def rebound(self, lookup: Lookup) -> Self:
        arguments = (replace(a, effect=a.effect.rebound(lookup)) for a in self.arguments)
        return replace(self, arguments=tuple(arguments))


@dataclass(frozen=True)
class View(_OnTarget):
    """The script had a view of `target` since the last op on it, and may have used it."""

    cells: Region
    writable: bool = True
    held: bool = False
    """Whether the view is from earlier and was merely kept. `site` is where it was taken."""
    changed: Region | None = None
    """The cells whose values changed; None unless the values were compared."""
    mirrored: Region = EMPTY
    """Where `changed` is not empty: the ghost cells that then equalled the cells they mirror."""
    matched: Region = EMPTY
    """Cells that were then seen to equal the other side's, as after a transfer by hand."""
    stored: Stored = Stored.UNKNOWN
    stored_at_site: bool = False
    """Whether the statement at `site` stores through the view as it takes it."""
    wraps: tuple[int, ...] = ()
    """The axes, not declared periodic, along which the script has so far been seen to copy this
    buffer's ghost cells from the other side."""
    mirrored_along: tuple[int, ...] | None = None
    """The same for all arrays of its container and shape: `mirrored` covers these axes too. None
    unless that was looked for."""
    unequal: Region = EMPTY
    """After the script has set the array up: the ghost cells that clearly differ from those at the
    other side, whether or not the array is periodic."""
    written_at: Site | None = None
    """The last line that was seen to store through it. A held view then has that as its `site`."""
    first_change: Region = EMPTY
    """Where one op stands for all of a loop's steps: the cells that changed first, if few."""
    spares_ghosts: bool = False
    """Whether the script is known not to have stored into a ghost cell since the allocation."""

    external = True

    def overwrites(self, cells: Region) -> bool:
        """Whether a statement is known to have stored into all of these. It must be resolved."""
        inner = self.effects[0].buffer.inner if self.stored is Stored.INNER else EMPTY
        return self.stored in (Stored.ALL, Stored.ALL_WITH_WALLS) or cells <= inner

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        # A write of the value already there changes nothing in this run, but may in another.
        may_write = self.cells if self.writable else EMPTY
        return (Effect(self.target, EMPTY, self.cells, self.changed or EMPTY, may_write),)

    @property
    def unseen(self) -> str | None:
        if self.writable and self.changed is None:
            return f"the script may write {self.target.array!r} through a view"
        return None


@dataclass(frozen=True)
class _WithParts(BaseOp):
    what: str
    parts: tuple[Effect, ...]

    external = True

    @property
    def effects(self) -> tuple[Effect, ...]:
        return self.parts

    def rebound(self, lookup: Lookup) -> Self:
        return replace(self, parts=tuple(part.rebound(lookup) for part in self.parts))


@dataclass(frozen=True)
class HostCall(_WithParts):
    """A method of the handling, named by `what`, that reads or writes known cells on the host.

    These are `gather_array`, `min`, `max`, `reduce_float_sequence`, `reduce_int_sequence`, `vtk`,
    `save_all`, `load_all`, and a `fill` with what is no real number.
    """

    file: str | None = None

    @property
    def reduces(self) -> bool:
        """Whether every value read goes into one result."""
        return self.what in ("min", "max")


@dataclass(frozen=True)
class CustomData(_WithParts):
    """Make or move data that is no array. `what` is "allocate", "upload" or "download"."""

    name: str = ""


@dataclass(frozen=True)
class Opaque(_WithParts):
    """Code of the user's, described by `what`, that was handed the buffers in `parts`."""

    @property
    def unseen(self) -> str | None:
        return f"{self.what} may read and write all it is given"


@dataclass(frozen=True)
class Loop:
    """Run `body` `count` times. In a plan, the count may be a `TripCount`."""

    count: int
    body: tuple[Node, ...]
    steps: int | None = None
    """The time steps in one iteration, where a `TimeLoop` or `dh.capture()` states them."""


Op: TypeAlias = (
    Allocate
    | Bind
    | Swap
    | Fill
    | Transfer
    | Exchange
    | Launch
    | View
    | HostCall
    | CustomData
    | Opaque
)
Node: TypeAlias = Op | Loop
