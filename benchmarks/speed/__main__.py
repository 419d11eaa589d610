"""Times the workloads under stock pystencils, graphdh, numba and Devito, and checks their results.

    python benchmarks/speed [CASE ...] [--rounds N] [--save FILE.json] [--plot FILE.svg]
    python benchmarks/speed --only graphdh capture --baseline OTHER_CHECKOUT

Contenders take turns, each in a process of its own, because a machine's speed drifts. A ratio is
the median, over the rounds, of the ratio within one round.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bandwidth import triad_bytes_per_second

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE.parents[1] / "examples" / "workloads"


class Case(NamedTuple):
    script: str
    size: int
    dim: int
    steps: int
    bytes_per_cell: int
    """Each value read once and written once."""

    @property
    def cells(self):
        return self.size**self.dim * (3 if self.script.endswith(("channel", "tunnel")) else 1)


CASES = {
    "heat-32": Case("heat", 32, 2, 40_000, 16),
    "heat-128": Case("heat", 128, 2, 20_000, 16),
    "heat-4096": Case("heat", 4096, 2, 120, 16),
    "heat-256^3": Case("heat", 256, 3, 120, 16),
    "cahn_hilliard-128": Case("cahn_hilliard", 128, 2, 10_000, 40),
    "channel-32": Case("channel", 32, 2, 8_000, 160),
    "cavity-64": Case("cavity", 64, 2, 20_000, 144),
    "cavity-1024": Case("cavity", 1024, 2, 300, 144),
    "shear_layer-32^3": Case("shear_layer", 32, 3, 1_000, 304),
    "shear_layer-128^3": Case("shear_layer", 128, 3, 60, 304),
    "kept_array-64": Case("kept_array", 64, 2, 20_000, 24),
    "kept_array-2048": Case("kept_array", 2048, 2, 400, 24),
    "wind_tunnel-40": Case("wind_tunnel", 40, 2, 8_000, 160),
    "wind_tunnel-400": Case("wind_tunnel", 400, 2, 400, 160),
    "two_phase-64": Case("two_phase", 64, 2, 4_000, 304),
    "two_phase-1024": Case("two_phase", 1024, 2, 60, 304),
    "receiver-64": Case("receiver", 64, 2, 20_000, 24),
    "receiver-1024": Case("receiver", 1024, 2, 1_000, 24),
    "bare_heat-2048": Case("bare_heat", 2048, 2, 400, 16),
}
if find_spec("lbmpy.lattice"):  # These need version 2.1 of pystencils and lbmpy.
    CASES |= {
        "patch_heat-32": Case("patch_heat", 32, 2, 40_000, 16),
        "patch_heat-2048": Case("patch_heat", 2048, 2, 400, 16),
        "patch_poisson-512": Case("patch_poisson", 512, 2, 1_000, 24),
        "lattice_channel-32": Case("lattice_channel", 32, 2, 8_000, 144),
    }
GROUPS = ("stock", "graphdh", "capture", "numba", "devito")
OURS = ("graphdh", "capture")


def contenders(case, groups):
    """Each one's group and command. A group's time is that of its faster member."""
    script = str(WORKLOADS / f"{case.script}.py")
    found = [
        ("stock", [script]),
        ("graphdh", ["-m", "graphdh", "run", "--fast", script]),
        ("stock", [script, "--openmp"]),
    ]
    if case.script == "heat":
        found.append(("capture", [str(HERE / "heat_capture.py")]))
        for peer in filter(find_spec, ("numba", "devito")):
            found += [(peer, [str(HERE / f"heat_{peer}.py"), *more]) for more in ([], ["--openmp"])]
    return [(group, command) for group, command in found if group in groups]


def run(case, command, out, checkout=None):
    """Seconds per step, with the graphdh of `checkout` if one is given.

    The untimed steps come first, and are a quarter as many.
    """
    sizes = ["--size", case.size, "--dim", case.dim, "--out", out]
    steps = ["--steps", case.steps, "--warmup", case.steps // 4]
    folders = filter(None, [checkout, WORKLOADS, os.environ.get("PYTHONPATH")])
    done = subprocess.run(
        [sys.executable, *command, *map(str, sizes + steps)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        cwd=out.parent,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])["seconds_per_step"]


def one_round(name, groups, folder, baseline):
    case, seconds, first = CASES[name], {}, None
    for group, command in contenders(case, groups):
        time = run(case, command, folder / "state.npy")
        seconds[group] = min(time, seconds.get(group, time))
        if baseline and group in OURS:
            seconds[f"baseline {group}"] = run(case, command, folder / "other.npy", baseline)
        state = np.load(folder / "state.npy")
        first = state if first is None else first
        if not np.allclose(state, first, rtol=0, atol=1e-10):
            sys.exit(f"{name}: {' '.join(command)} is off by {np.abs(state - first).max():.3g}")
    return seconds


def ratios(rounds, group):
    """How many times as fast as stock it was, in each round."""
    return [each["stock"] / each[group] for each in rounds if {"stock", group} <= each.keys()]


def print_table(results):
    bandwidth = statistics.median(results["bandwidth"])
    print(f"memory bandwidth (triad, all threads): {bandwidth / 1e9:.1f} GB/s")
    print("times as fast as the faster stock run; GB/s is what graphdh would need without reuse\n")
    heads = "".join(f"{group:>9}" for group in GROUPS[1:])
    print(f"{'case':20}{'stock µs':>10}{heads}{'GB/s':>7}  graphdh's rounds")
    for name, case in CASES.items():
        rounds = results["cases"].get(name, [])
        if not (own := ratios(rounds, "graphdh")):
            continue
        stock, ours = (statistics.median(r[g] for r in rounds if g in r) for g in GROUPS[:2])
        found = (ratios(rounds, group) for group in GROUPS[1:])
        cells = "".join(f"{statistics.median(r):9.2f}" if r else " " * 9 for r in found)
        traffic = case.cells * case.bytes_per_cell / ours / 1e9
        spread = f"{len(own)}: {min(own):.2f} to {max(own):.2f}"
        print(f"{name:20}{stock * 1e6:10.1f}{cells}{traffic:7.0f}  {spread}")


def print_against_baseline(results):
    print("time per step over the baseline's: the median and the range of the rounds")
    for name, rounds in results["cases"].items():
        for group in OURS:
            if found := [r[group] / r[key] for r in rounds if (key := f"baseline {group}") in r]:
                spread = f"{min(found):.2f} to {max(found):.2f}"
                print(f"{name:20}{group:9}{statistics.median(found):6.2f}  {spread}")


def plot(results, path):
    from matplotlib.figure import Figure

    names = [name for name in CASES if ratios(results["cases"].get(name, []), "graphdh")]
    figure = Figure(figsize=(8, 1.4 + 0.55 * len(names)), layout="constrained")
    axes = figure.subplots()
    colours = dict(zip(GROUPS[1:], ("#1f6fb2", "#7db8e8", "#e69f00", "#999999"), strict=True))
    labels = {"graphdh": "graphdh run --fast", "capture": "dh.capture()", "devito": "Devito"}
    for row, name in enumerate(names):
        found = {group: r for group in colours if (r := ratios(results["cases"][name], group))}
        for index, (group, values) in enumerate(found.items()):
            middle, y = statistics.median(values), row + 0.21 * (index - (len(found) - 1) / 2)
            label = labels.get(group, group)
            bar = axes.barh(y, middle - 1, 0.2, left=1, color=colours[group], label=label)
            axes.bar_label(bar, [f"{middle:.1f}×"], padding=3, fontsize=8)
    shown = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    axes.legend(shown.values(), shown.keys(), loc="lower right", frameon=False)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], map(str, ticks))
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    bandwidth = statistics.median(results["bandwidth"]) / 1e9
    axes.set_xlabel(f"speed relative to stock pystencils (memory bandwidth: {bandwidth:.0f} GB/s)")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--warm", action="store_true", help="the caches are filled already")
    parser.add_argument("--save", type=Path, help="add the rounds to this file, and show them all")
    parser.add_argument(
        "--baseline",
        type=lambda path: Path(path).resolve(),
        help="another checkout of graphdh, which takes turns with this one",
    )
    parser.add_argument("--plot", type=Path, default=Path("speed.svg"))
    args = parser.parse_args()
    if unknown := set(args.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)!r}; the cases are {', '.join(CASES)}")
    for peer in ("numba", "devito"):
        if peer in args.only and not find_spec(peer):
            print(f"{peer} is not installed, and is left out", file=sys.stderr)

    saved = args.save and args.save.exists()
    results = json.loads(args.save.read_text()) if saved else {"bandwidth": [], "cases": {}}
    if args.rounds or not saved:
        results["bandwidth"].append(triad_bytes_per_second())
    with tempfile.TemporaryDirectory() as folder:
        for name in args.cases or CASES:
            if args.rounds and not args.warm:
                for _ in range(2):  # One run to compile, and one to tune.
                    one_round(name, {*OURS} & {*args.only}, Path(folder), args.baseline)
            for _ in range(args.rounds):
                seconds = one_round(name, args.only, Path(folder), args.baseline)
                results["cases"].setdefault(name, []).append(seconds)
                if args.save:
                    args.save.write_text(json.dumps(results, indent=1))
    if args.baseline:
        print_against_baseline(results)
    if "stock" in args.only:
        print_table(results)
        plot(results, args.plot)


main()
