"""How many harmful slips `--check` finds in the examples, and how many false alarms it raises.

    python benchmarks/mutants [part of a subject's name ...]

Each mutant drops, repeats or moves one exchange, swap, boundary call or transfer, or exchanges two
arguments. It runs twice: on stock pystencils, to learn whether any bit of its result changes, and
under the checks. Stock cannot run GPU scripts here, so those take the simulated device for both.

A script runs only once for all its mutants, and forks at the line where each first differs from it.
So they share the imports and the generation of the kernels.
"""

import ast
import io
import os
import pickle
import runpy
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # OpenMP's threads do not survive a fork.

import numpy as np
import pystencils as ps
from mutation import all_in_one, mutants

import graphdh
from graphdh.ir.checks.waste import WASTE

EXAMPLES = Path(__file__).parents[2] / "examples"
WORKLOADS = [
    *("heat", "cahn_hilliard", "surplus_exchanges", "kept_array", "receiver", "bare_heat"),
    *("channel", "two_phase", "wind_tunnel", "naive_gpu"),
    *("patch_heat", "patch_poisson", "lattice_channel"),
]
PROGRAMS = {"droplet": 12, "seismic": 40, "multigrid": 2}
"""With their steps or cycles. Each runs on the host, and on the device."""
SIZE, STEPS = 12, {"patch_poisson": 120}


def subjects():
    for name in WORKLOADS:
        yield name, EXAMPLES / "workloads" / f"{name}.py", name == "naive_gpu"
    for name in PROGRAMS:
        for on_gpu in (False, True):
            yield name + " on the device" * on_gpu, EXAMPLES / "programs" / f"{name}.py", on_gpu


def result_of(script, on_gpu, names):
    if script.stem in PROGRAMS:
        simulate = runpy.run_path(str(script), names)["simulate"]
        return simulate(ps.Target.CUDA if on_gpu else ps.Target.CPU, PROGRAMS[script.stem])
    out = script.with_name("result.npy")
    sys.argv[1:] = [f"--size={SIZE}", f"--steps={STEPS.get(script.stem, 12)}", f"--out={out}"]
    runpy.run_path(str(script), names)
    return np.load(out)


def outcomes(script, on_gpu, checked):
    """For each mutant that ran to its end, and for the script as None: its result, or its codes."""
    current, started = [None], set()

    def choose(numbers):
        for number in set(numbers) - started if current[0] is None else ():
            started.add(number)
            if not (child := os.fork()):
                current[0] = number
                return
            os.waitpid(child, 0)

    trace = graphdh.trace(check=checked, simulate_gpu=on_gpu) if checked or on_gpu else None
    folder = Path(tempfile.mkdtemp(dir=script.parent))
    try:
        with trace or nullcontext():
            outcome = np.array(result_of(script, on_gpu, {"MUTANT": current, "choose": choose}))
            if checked:
                outcome = {each.code for each in trace.graph().check(WASTE).at_least("warning")}
            (folder / str(current[0])).write_bytes(pickle.dumps((current[0], outcome)))
            if current[0] is not None:
                os._exit(0)
    finally:
        if current[0] is not None:
            os._exit(1)
    return dict(pickle.loads(each.read_bytes()) for each in folder.iterdir())


def study(name, path, on_gpu, folder):
    """Gives (mutant, how much its result changes, the codes found) for those that run."""
    tree = ast.parse(path.read_text())
    found = mutants(tree)
    if not on_gpu:  # A transfer does nothing there.
        found = [each for each in found if each.kind != "transfer"]
    script = folder / path.name
    script.write_text(all_in_one(tree, found))
    with redirect_stdout(io.StringIO()):
        results, codes = (outcomes(script, on_gpu, checked) for checked in (False, True))
    if codes[None]:
        raise AssertionError(f"{name} itself gets {codes[None]}")
    for number in sorted(results.keys() - {None}):
        yield found[number], change(results[number], results[None]), codes[number]


def change(result, right):
    """The largest difference, as a share of the largest value. It is 0 only for equal results."""
    if result.shape != right.shape or not np.isfinite(result).all():
        return np.inf
    return abs(result - right).max() / abs(right).max()


def main(wanted):
    import graphdh.ir.checks.run  # noqa: F401  Once, and not in each child.

    warnings.simplefilter("ignore")
    sys.path.insert(0, str(EXAMPLES / "workloads"))
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, path, on_gpu in subjects():
            if wanted and not any(part in name for part in wanted):
                continue
            for mutant, size, codes in study(name, path, on_gpu, Path(folder)):
                harmful = bool(size)
                tally.update([(mutant.kind, harmful, bool(codes)), ("all", harmful, bool(codes))])
                if harmful != bool(codes):
                    verdict = (
                        f"missed ({size:.0e})" if harmful else f"alarm ({', '.join(sorted(codes))})"
                    )
                    print(
                        f"{verdict}: {name}, line {mutant.line}: {mutant.description}", flush=True
                    )
    print(f"\n{'':10}{'harmful':>9}{'found':>7}{'':8}{'harmless':>9}{'alarms':>8}")
    for kind in sorted({kind for kind, _, _ in tally}, key=lambda kind: (kind == "all", kind)):
        found, alarms = (tally[kind, harmful, True] for harmful in (True, False))
        harmful, harmless = found + tally[kind, True, False], alarms + tally[kind, False, False]
        print(f"{kind:10}{harmful:9}{found:7}{found / max(harmful, 1):8.1%}{harmless:9}{alarms:8}")


if __name__ == "__main__":
    main(sys.argv[1:])
