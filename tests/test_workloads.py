import runpy
import sys

import numpy as np
import pytest
from pystencils.jit import KernelWrapper
from support.command import WORKLOADS
from support.simulations import executed
from support.spies import spying

import graphdh
from graphdh.recording.watching.watcher import WATCHER

ON_THE_GPU = {"naive_gpu", "gpu_shear"}
ON_THE_CPU = sorted({path.stem for path in WORKLOADS.glob("*.py")} - {"harness", *ON_THE_GPU})
NOT_REPLAYED = {"patch_poisson", "receiver"}
if not WATCHER.is_possible:  # Calls on an array that the script holds then run at once.
    NOT_REPLAYED |= {"bare_heat", "kept_array"}


@pytest.fixture
def final_state(tmp_path, monkeypatch):
    def run(name):
        if name.startswith(("patch_", "lattice_")):
            pytest.importorskip("lbmpy.lattice", reason="needs pystencils and lbmpy 2.1")
        monkeypatch.syspath_prepend(WORKLOADS)
        out = tmp_path / "state.npy"
        monkeypatch.setattr(
            sys, "argv", [name, "--dim=2", "--steps=101", "--warmup=4", f"--out={out}"]
        )
        runpy.run_path(str(WORKLOADS / f"{name}.py"), run_name="__main__")
        return np.load(out)

    return run


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_a_workload_gives_stocks_result_recorded_and_fast(name, final_state):
    with spying(KernelWrapper, "__call__") as calls:
        stock = final_state(name)
    with graphdh.trace() as trace:
        assert (final_state(name) == stock).all()
    assert executed(trace)["kernel_calls"] == len(calls)
    replays = name not in NOT_REPLAYED
    with graphdh.trace(fast=True, compile="always" if replays else "auto", strict=replays) as trace:
        np.testing.assert_allclose(final_state(name), stock, rtol=0, atol=1e-12)
    assert (executed(trace)["native_kernel_calls"] >= 0.9 * len(calls)) == replays
