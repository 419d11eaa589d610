"""How graph building and the viewer scale with the number of distinct ops.

    python benchmarks/graphs.py rolled 10000 100000
    python benchmarks/graphs.py viewer 10000

The programs are exchanges and kernels on eight arrays, no two alike, so that nothing rolls.
"""

import argparse
import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import networkx as nx

from graphdh.exporters import picture, viewer
from graphdh.ir.dataflow import rolled_graph, unrolled_graph

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.sketches import distinct


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def measure_graph(build, count):
    """The peer is networkx copying the finished graph, which is the cost of merely storing it."""
    graph, seconds = timed(build, distinct(count))
    peer = timed(nx.MultiDiGraph.copy, graph)[1]
    print(
        f"{count:>7,} ops  {seconds:.2f} s  {1e6 * seconds / count:.0f} µs an op  "
        f"{seconds / peer:.1f}x a copy  {graph.number_of_edges() / count:.1f} edges an op"
    )


def measure_viewer(count):
    print(f"{count:>7,} ops  .svg {timed(picture.export_svg, distinct(count))[1]:.1f} s")
    program, before = distinct(count), sum(os.times()[:4])
    page, seconds = timed(viewer.export, program)
    cpu, size = sum(os.times()[:4]) - before, len(page.encode()) / 1e6
    print(f"{count:>7,} ops  .html {seconds:.1f} s, {cpu:.1f} s of CPU time, {size:.1f} MB")
    if chromium := shutil.which("chromium"):
        measure_use(chromium, page)


def measure_use(chromium, text):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, TemporaryDirectory() as folder:
        file = Path(folder, "page.html")
        file.write_text(text, encoding="utf-8")
        quiet = [f"--disable-{w}" for w in ("background-networking", "component-update", "sync")]
        page = driver.chromium.launch(executable_path=chromium, args=quiet).new_page()
        actions = {
            "open": lambda: page.goto(file.as_uri()),
            "select an op": lambda: page.keyboard.press("k"),
            "follow an array": lambda: page.keyboard.press("a"),
            "side by side": lambda: page.keyboard.press("3"),
            "search": lambda: page.fill("#search", "kernel a3"),
            "unfold all": lambda: page.click("text=Unfold all"),
        }
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        before = 0
        for name, action in actions.items():
            action()
            page.evaluate("new Promise(requestAnimationFrame)")
            metrics = session.send("Performance.getMetrics")["metrics"]
            busy = next(each["value"] for each in metrics if each["name"] == "TaskDuration")
            print(f"{'':>11}  {name}: {1000 * (busy - before):.0f} ms of the page's CPU time")
            before = busy


MEASURES = {
    "rolled": partial(measure_graph, rolled_graph),
    "unrolled": partial(measure_graph, unrolled_graph),
    "viewer": measure_viewer,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=MEASURES)
    parser.add_argument("counts", type=int, nargs="+")
    arguments = parser.parse_args()
    for each in arguments.counts:
        MEASURES[arguments.what](each)
