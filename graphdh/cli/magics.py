"""`%graphdh` and `%%graphdh`, the flags of `graphdh run` for the cells of a notebook.

Loading the extension opens one trace, which lasts until it is unloaded. That is how a magic can
work on a handling and kernels from an earlier cell. Each magic switches that trace to its flags and
starts a new *part* of the recording. The parts before it are what its checks start from.
"""

from __future__ import annotations

import ast
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from dataclasses import replace
from io import StringIO
from itertools import chain

from IPython.core.error import UsageError as MagicError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class
from IPython.display import display

from graphdh.adapters.scope import OPEN
from graphdh.cli.arguments import magic_parser
from graphdh.cli.conclusion import Conclusion
from graphdh.cli.summary import say_findings
from graphdh.exporters.registry import exporter_for
from graphdh.graph import Graph, listing
from graphdh.ir.coverage import coverage
from graphdh.ir.errors import GraphdhError
from graphdh.options import Options, UsageError
from graphdh.recording.snapshot import Snapshot
from graphdh.tracing import Trace

_USAGE = "write `%graphdh on [flags]`, `%graphdh off`, `%graphdh show` or `%%graphdh [flags]`"


class CellFailed(GraphdhError):
    """A cell with `--fail-on` or `--strict` would have given `graphdh run` a bad exit status."""


class Session:
    """The extension's trace, and the parts into which the magics have cut it."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell, self._open = shell, ExitStack()
        self._trace = self._open.enter_context(Trace(Options(), quiet=True))
        self._parts: list[Snapshot] = []
        self._shown = slice(0, None)
        """The parts that `%graphdh show` draws."""
        self._flags = magic_parser().parse_args([])
        """Those of the last `%graphdh on`."""
        self._options = Options()
        """What holds for a cell without a magic."""
        shell.events.register("post_run_cell", self._report_new_mistakes)

    def close(self) -> None:
        self._shell.events.unregister("post_run_cell", self._report_new_mistakes)
        self._open.close()

    def turn_on(self, flags: Namespace) -> None:
        self._options, self._flags = Conclusion(flags).options, flags
        self._shown = slice(self._next_part(self._options), None)

    def turn_off(self) -> None:
        self._options, end = Options(), self._next_part(Options())
        self._shown = slice(self._shown.start, self._shown.stop or end)

    def show(self, words: Sequence[str]) -> None:
        flags = magic_parser().parse_args(words, Namespace(**vars(self._flags)))
        self._conclude(Conclusion(flags), self._shown)

    @contextmanager
    def cell(self, flags: Namespace) -> Iterator[None]:
        """Record the block under these flags, and show it even if it raises."""
        conclusion = Conclusion(flags)
        first = self._next_part(conclusion.options | self._options)
        try:
            yield
        finally:
            status = self._conclude(conclusion, slice(first, self._next_part(self._options)))
        if status and (flags.fail_on or flags.strict):
            flag = "--fail-on" if flags.fail_on else "--strict"
            raise CellFailed(f"this cell fails under {flag}, for the reason above")

    def _next_part(self, options: Options) -> int:
        """End this part, and go on under `options`. Gives the number of the new one."""
        try:
            self._parts.append(self._trace._snapshot())
        finally:
            self._trace.clear()
            self._trace._switch_to(options)
        return len(self._parts)

    def _joined(self, which: slice) -> Snapshot:
        """These parts as one. The last is the one that is being recorded."""
        parts = [*self._parts, self._trace._snapshot()]
        chosen = parts[which]
        busy = [part for part in chosen if part.items]
        return replace(
            chosen[0],
            items=tuple(chain.from_iterable(part.items for part in chosen)),
            earlier=tuple(chain.from_iterable(part.items for part in parts[: which.start])),
            unrecorded=tuple(chain.from_iterable(part.unrecorded for part in chosen)),
            simulated=chosen[-1].simulated,
            replay=busy[0].replay if len(busy) == 1 else None,
        )

    def _conclude(self, conclusion: Conclusion, which: slice) -> int:
        snapshot = self._joined(which)
        program = snapshot.program()
        with redirect_stderr(StringIO()) as said:  # which a notebook would show in red
            status = conclusion.draw(program, snapshot.replay)
        if program.body:
            shown = {"text/plain": listing(program, conclusion.figure)}
            with suppress(GraphdhError):  # Without Graphviz, the listing stands for the picture.
                svg = exporter_for(".svg", conclusion.figure)(program)
                shown["image/svg+xml"] = svg.decode() if isinstance(svg, bytes) else svg
            display(shown, raw=True)
        print(said.getvalue(), end="")
        return status

    def _report_new_mistakes(self, _: object) -> None:
        """After each cell, while `%graphdh on --check` holds."""
        if self._options.check and self._trace._snapshot().items:
            program = self._joined(slice(len(self._parts), None)).program()
            self._next_part(self._options)
            if mistakes := Graph(program).check(self._flags.ignore).at_least("warning"):
                with redirect_stderr(sys.stdout):
                    say_findings(mistakes, coverage(program))


@magics_class
class GraphdhMagics(Magics):
    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self._shell = shell
        # Under `graphdh run`, the command's trace must keep getting the calls.
        self.session = None if OPEN else Session(shell)

    @line_cell_magic
    def graphdh(self, line: str, cell: str | None = None) -> object:
        """Draw, check and speed up pystencils simulations.

        %%graphdh [flags]     this cell's picture, findings and summary
        %graphdh on [flags]   go by these flags in the cells that follow
        %graphdh show         draw all since `on`; it takes -o and the picture options
        %graphdh off          stop going by them

        The flags are those of `graphdh run`, such as --check and --fast.
        """
        try:
            words = shlex.split(line, comments=True)
            if cell is None:
                self._line(*words or [""])
                return None
            flags = magic_parser().parse_args(words)
            recording = self.session.cell(flags) if self.session else _under_the_command(flags)
            stack = ExitStack()
            stack.enter_context(recording)
        except (GraphdhError, ValueError) as error:
            raise MagicError(str(error)) from None
        with stack:
            return self._run(cell)

    def _line(self, verb: str, *words: str) -> None:
        if verb not in ("on", "off", "show") or (verb == "off" and words):
            raise UsageError(_USAGE)
        flags = magic_parser().parse_args(words) if verb == "on" else None
        if not self.session:
            _under_the_command(flags)
        elif flags:
            self.session.turn_on(flags)
        elif verb == "off":
            self.session.turn_off()
        else:
            self.session.show(words)

    def _run(self, cell: str) -> object:
        """As IPython runs a cell, under its number and with its lines. Gives its last value."""
        shell, flags = self._shell, self._shell.compile.flags
        source = "\n" * (1 + len(cell) - len(cell.lstrip("\n"))) + shell.transform_cell(cell)
        name = shell.compile.cache(source, shell.displayhook.prompt_count)
        module = shell.transform_ast(shell.compile.ast_parse(source, name))
        last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
        exec(
            compile(module, name, "exec", flags, dont_inherit=True),
            shell.user_global_ns,
            shell.user_ns,
        )
        if last is None:
            return None
        code = compile(ast.Expression(last.value), name, "eval", flags, dont_inherit=True)
        value = eval(code, shell.user_global_ns, shell.user_ns)
        return None if cell.rstrip().endswith(";") else value


def _under_the_command(flags: Namespace | None) -> ExitStack:
    """The command's flags hold there. Of a magic's, a cell needs only the device to run."""
    if flags and flags.simulate_gpu:
        OPEN[-1].admit(Options(simulate_gpu=True))
    return ExitStack()


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.register_magics(GraphdhMagics(shell))


def unload_ipython_extension(shell: InteractiveShell) -> None:
    magics = shell.magics_manager.registry.pop(GraphdhMagics.__name__)
    for table in shell.magics_manager.magics.values():
        del table["graphdh"]
    if magics.session:
        magics.session.close()
