"""Running a notebook's cells in this process, as Jupyter's "Run All" would in a kernel."""

from __future__ import annotations

import os
from pathlib import Path

from graphdh.options import UsageError

try:
    import nbformat
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config
except ImportError as missing:
    raise UsageError(
        f"running a notebook needs IPython and nbformat: pip install ipython nbformat ({missing})"
    ) from None


class CommandShell(InteractiveShell):
    """A shell with no screen, which leaves a cell's exception to the command."""

    def enable_gui(self, gui: object = None) -> None:
        """`%matplotlib` asks for this."""

    def showtraceback(self, *_: object, **__: object) -> None:
        pass

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        pass


class Notebook:
    def __init__(self, path: Path) -> None:
        self._folder = path.resolve().parent
        try:
            notebook = nbformat.read(path, as_version=4)
            self._cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        except (ValueError, TypeError, AttributeError, nbformat.ValidationError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"cannot read the notebook {str(path)!r}: {cause}") from None

    def run(self) -> None:
        """In the notebook's folder. The first exception that a cell's tags don't expect ends it."""
        os.chdir(self._folder)
        os.environ.setdefault("MPLBACKEND", "agg")  # or `plt.show()` would wait for a window
        shell: InteractiveShell = CommandShell.instance(
            config=Config(HistoryManager={"enabled": False}), colors="nocolor"
        )
        for cell in self._cells:
            tags = cell.metadata.get("tags", ())
            if "skip-execution" not in tags:
                result = shell.run_cell(cell.source, store_history=True)
                if "raises-exception" not in tags:
                    result.raise_error()
