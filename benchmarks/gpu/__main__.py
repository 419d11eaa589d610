"""Runs graphdh's GPU tests, and then times stock pystencils against --fast on this machine's GPU.

    python benchmarks/gpu [--out gpu-results.json] [--rounds N] [--no-tests] [CASE ...]
    python benchmarks/gpu --simulate-gpu

It writes one file, which names the device and the versions, and holds nothing else of yours.

A contender runs a case for n steps and then for 3n, each in a process of its own and after n steps
to warm up. The time per step is the slope, so set-up and the last download do not count.
"""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORKLOADS = ROOT / "examples" / "workloads"
GPU_TESTS = ("device", "adapters/gpu", "runtime/test_cuda_backend.py")
MEANINGLESS = "The device is simulated: these times are the CPU's, and say nothing about a GPU."


class Case(NamedTuple):
    script: Path
    size: int
    dim: int
    steps: int
    bytes_per_cell: int
    """Each value read once and written once."""


CASES = {
    "heat-64": Case(HERE / "heat.py", 64, 2, 10_000, 16),
    "heat-8192": Case(HERE / "heat.py", 8192, 2, 1_000, 16),
    "cavity-64": Case(HERE / "cavity.py", 64, 2, 10_000, 144),
    "cavity-4096": Case(HERE / "cavity.py", 4096, 2, 500, 144),
    "gpu_shear-16^3": Case(WORKLOADS / "gpu_shear.py", 16, 3, 4_000, 304),
    "gpu_shear-256^3": Case(WORKLOADS / "gpu_shear.py", 256, 3, 400, 304),
}


def shrunk(case):
    """Small enough for the simulated device."""
    return case._replace(
        size=min(case.size, 16 if case.dim == 2 else 6) + case.size // 256, steps=40
    )


def python(*arguments, cwd=None):
    paths = filter(None, [str(WORKLOADS), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def impersonal(text):
    return text.replace(str(ROOT), ".").replace(sys.prefix, "...").replace(str(Path.home()), "~")


def last_json(finished):
    if finished.returncode:
        raise RuntimeError(impersonal(finished.stderr.strip()[-1500:]))
    return json.loads(finished.stdout.splitlines()[-1])


def run_tests(simulated):
    """Those that run on either device. On a GPU, that is every test marked for one."""
    chosen = [f"tests/package/{each}" for each in GPU_TESTS]
    selection = [*chosen, "-m", "not gpu"] if simulated else ["tests", "-m", "gpu"]
    finished = python("-m", "pytest", "-q", "--tb=short", "-rf", *selection, cwd=ROOT)
    lines = impersonal(finished.stdout + finished.stderr).strip().splitlines()
    counts = {word: int(n) for n, word in re.findall(r"(\d+) (\w+)", lines[-1].split(" in ")[0])}
    passed = finished.returncode == 0 and counts.get("passed", 0) > 0
    return {"all_passed": passed, **counts} | ({} if passed else {"output": lines[-400:]})


def one_run(case, flags, steps, folder):
    """Seconds, the final state, and the report's totals if it ran under graphdh."""
    state, report = folder / "state.npy", folder / "report.json"
    runner = ["-m", "graphdh", "run", *flags, "--report", report] if flags else []
    sizes = f"--size={case.size}", f"--dim={case.dim}", f"--warmup={case.steps}"
    printed = last_json(python(*runner, case.script, *sizes, f"--steps={steps}", f"--out={state}"))
    totals = json.loads(report.read_text()) if flags else {}
    return printed["seconds_per_step"] * steps, np.load(state), totals


def measure(case, device_flags, rounds, bandwidth):
    contenders = {"stock": device_flags, "fast": [*device_flags, "--fast", "--compile", "always"]}
    slopes, states = {name: [] for name in contenders}, {}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            for name, flags in contenders.items():
                short, *_ = one_run(case, flags, case.steps, Path(folder))
                long, states[name], report = one_run(case, flags, 3 * case.steps, Path(folder))
                slope, mean = (long - short) / (2 * case.steps), long / (3 * case.steps)
                slopes[name].append(slope if slope > 0 else mean)  # Noise can outweigh it.
    stock, fast = (statistics.median(slopes[name]) for name in contenders)
    ran = report["executed"]
    return {
        "cells": case.size**case.dim,
        "seconds_per_step": slopes,
        "speedup": stock / fast,
        "share_of_copy_bandwidth": case.size**case.dim * case.bytes_per_cell / fast / bandwidth,
        "largest_difference": float(np.abs(states["fast"] - states["stock"]).max()),
        "native_share": ran["native_kernel_calls"] / ran["kernel_calls"],
        "launches_per_step": ran["device_launches"] / (4 * case.steps),
        "fallbacks": [impersonal(each["reason"]) for each in report["fallbacks"]],
    }


def line(name, found):
    if "error" in found:
        return f"{name:16} failed: {found['error'].splitlines()[-1]}"
    stock, fast = (1e6 * statistics.median(each) for each in found["seconds_per_step"].values())
    return (
        f"{name:16} stock {stock:9.1f} µs  fast {fast:9.1f} µs  {found['speedup']:6.1f}×  "
        f"{found['share_of_copy_bandwidth']:4.0%} of the copy bandwidth  "
        f"{found['launches_per_step']:.2f} launches a step  "
        f"differs by {found['largest_difference']:.0e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--out", type=Path, default=Path("gpu-results.json"))
    parser.add_argument("--rounds", type=int, help="3, or 1 on the simulated device")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--simulate-gpu", action="store_true", help="try it out without a GPU")
    args = parser.parse_args()
    if unknown := set(args.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(CASES)}")
    simulated = args.simulate_gpu
    flags = ["--simulate-gpu"] * simulated
    try:
        runner = ["-m", "graphdh", "run", *flags] * simulated
        device = last_json(python(*runner, HERE / "device.py", 2**22 if simulated else 2**30))
    except RuntimeError as error:
        sys.exit(f"{error}\nThis needs CuPy and a GPU. To try it without, pass --simulate-gpu.")
    packages = {name: version(name) for name in ("pystencils", "lbmpy", "numpy")}
    results = {"note": MEANINGLESS} if simulated else {}
    results |= {"device": device, "python": platform.python_version(), **packages, "cases": {}}

    def save(message):
        args.out.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
        print(message, flush=True)

    bandwidth = device["copy_bytes_per_second"]
    save(f"{device['name']}: copies {bandwidth / 1e9:.0f} GB/s, reads and writes together")
    if not args.no_tests:
        results["tests"] = run_tests(simulated)
        counts = (f"{n} {word}" for word, n in results["tests"].items() if type(n) is int)
        save(f"tests: {', '.join(counts) or 'none ran'}")
    for name in args.cases or CASES:
        case = shrunk(CASES[name]) if simulated else CASES[name]
        try:
            found = measure(case, flags, args.rounds or (1 if simulated else 3), bandwidth)
        except RuntimeError as error:
            found = {"error": str(error)}
        results["cases"][name] = found
        save(line(name, found))
    print(f"{MEANINGLESS}\n" * simulated + f"Wrote {args.out}.")
    agree = (each.get("largest_difference", np.inf) < 1e-10 for each in results["cases"].values())
    sys.exit(0 if all(agree) and results.get("tests", {}).get("all_passed", True) else 1)


main()
