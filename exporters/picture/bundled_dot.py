"""A script that stands in for `dot -K ENGINE -T FORMAT`, with the Graphviz in pygraphviz's wheel.

The wheel has no fonts. On a machine that has none either, it runs again with those in fonts/.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import escape

from pygraphviz import AGraph

_SECOND_RUN = "GRAPHDH_OWN_FONTS"


def _has_fonts() -> bool:
    """Without a font, every letter is the same empty box."""
    probe = AGraph(string="graph { node [shape=plain, fontname=sans]; iiii; MMMM }")
    probe.layout("dot")
    return len({node.attr["width"] for node in probe}) > 1


def _run_with_own_fonts() -> int:
    with TemporaryDirectory() as folder:  # fontconfig writes beside the fonts that it finds
        for font in Path(__file__).with_name("fonts").glob("*.ttf"):
            shutil.copy(font, folder)
        config, place = Path(folder, "fonts.conf"), escape(folder)
        config.write_text(
            f"<fontconfig><dir>{place}</dir><cachedir>{place}</cachedir></fontconfig>"
        )
        environment = {**os.environ, "FONTCONFIG_FILE": str(config), _SECOND_RUN: "1"}
        return subprocess.call([sys.executable, "-P", *sys.argv], env=environment)


if __name__ == "__main__":
    if _SECOND_RUN not in os.environ and not _has_fonts():
        sys.exit(_run_with_own_fonts())
    _, _, engine, _, file_format = sys.argv
    graph = AGraph(string=sys.stdin.buffer.read().decode())
    graph.draw(sys.stdout.buffer, format=file_format, prog=engine)
