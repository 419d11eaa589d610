"""Running cases on MPI ranks, many to a launch, since each rank takes seconds to start.

A case is a function of `mpi_cases` or `mpi_scripts`, written as a serial script would be.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
from support.mpi_waits import thread_held_back

BIN = Path(sys.executable).parent
# The `mpich` wheel's if that is installed, or else the system's. mpi4py picks its library alike.
LAUNCHER = shutil.which("mpiexec", path=f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}")
FOR_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",  # up to version 4
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # or all jobs at a time share the first cores
    "OMPI_MCA_orte_execute_quiet": "1",  # It would add to what the ranks print.
}


def mpiexec(ranks, *command, seconds=600, **options):
    """The finished process. `command` is what each rank runs."""
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | FOR_OPEN_MPI | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    environment["MPIEXEC_TIMEOUT"] = str(seconds)  # the launcher then ends the ranks itself
    return subprocess.run(
        [LAUNCHER, "-n", str(ranks), *map(str, command)],
        env=environment | options.pop("env", {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=seconds + 30,
        **options,
    )


def on_ranks(ranks, names, seconds=600):
    """Each case's results, by rank.

    A name that ends in "+fast" runs with every loop compiled, and in "+auto" with those that pay.
    "+verify" is "+fast" with each replay verified.
    """
    with tempfile.TemporaryDirectory() as folder:
        done = mpiexec(ranks, sys.executable, "-m", __name__, *names, cwd=folder, seconds=seconds)
        assert done.returncode == 0, done.stdout + done.stderr
        return pickle.loads(Path(folder, "results.pickle").read_bytes())


def serial(name):
    """The result of stock pystencils."""
    return _case(name.partition("+")[0])()


def _case(name):
    from support import mpi_cases, mpi_loops, mpi_patches, mpi_scripts

    modules = mpi_cases, mpi_scripts, mpi_loops, mpi_patches
    return next(getattr(each, name) for each in modules if hasattr(each, name))


def error_messages(attempts):
    """What graphdh raises for each of these named functions, or None."""
    import graphdh

    messages = dict.fromkeys(attempts)
    for name, attempt in attempts.items():
        try:
            attempt()
        except graphdh.GraphdhError as error:
            messages[name] = str(error)
    return messages


def assert_same(result, expected):
    assert result.keys() == expected.keys()
    for key, value in expected.items():
        assert np.shape(result[key]) == np.shape(value), key
        np.testing.assert_allclose(result[key], value, rtol=1e-10, atol=1e-13, err_msg=key)


def _run(name):
    import graphdh
    from graphdh.ir.ops import Exchange
    from graphdh.ir.program import walk
    from graphdh.mpi.world import TRAFFIC

    before = TRAFFIC.copy()
    name, _, mode = name.partition("+")
    compiling = "auto" if mode == "auto" else "always"
    fast = {"fast": True, "compile": compiling, "verify": mode == "verify"} if mode else {}
    options = {"simulate_gpu": name.startswith("gpu"), "as_serial": name.startswith("as_a_serial")}
    try:
        with thread_held_back(), graphdh.trace(mpi=True, **options, **fast) as trace:
            value = _case(name)()
    except graphdh.GraphdhError as error:
        return {"error": str(error)}
    graph = trace.graph()
    exchanges = (each for each in walk(graph.program.body) if isinstance(each[0], Exchange))
    return {
        "value": value,
        "errors": [(each.code, each.array) for each in graph.check().at_least("warning")],
        "inserted": sum(n for op, n in exchanges if op.inserted),
        "executed": dict(graph.program.executed) | (TRAFFIC - before),
        "fallbacks": [each.reason for each in graph.program.fallbacks],
    }


if __name__ == "__main__":
    from graphdh.mpi.world import MPI  # by mpi4py's name, every case would know of ranks

    try:
        results = {name: MPI.COMM_WORLD.gather(_run(name)) for name in sys.argv[1:]}
    except BaseException:
        traceback.print_exc()
        MPI.COMM_WORLD.Abort(1)
    if MPI.COMM_WORLD.rank == 0:
        Path("results.pickle").write_bytes(pickle.dumps(results))
