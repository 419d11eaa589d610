"""A `PatchData` on three ranks."""

import re

import pytest
from support import mpi

pytest.importorskip("lbmpy.lattice", reason="needs pystencils and lbmpy 2.1")

AS_SERIAL = ["plate_on_vertices", "lattice_across_its_wrap+fast"]


@pytest.fixture(scope="module")
def results():
    return mpi.on_ranks(3, [*AS_SERIAL, "patch_wrapped_once", "patch_refusals"])


@pytest.mark.parametrize("name", AS_SERIAL)
def test_every_rank_sees_the_serial_arrays_and_no_finding(results, name):
    expected = mpi.serial(name)
    for each in results[name]:
        mpi.assert_same(each["value"], expected)
        assert each["executed"]["messages"] > 0
        assert each["errors"] + each["fallbacks"] == []


def test_a_plain_loop_on_a_lattice_runs_natively(results):
    for each in results["lattice_across_its_wrap+fast"]:
        assert each["executed"]["native_kernel_calls"] >= 4 * 16


def test_a_forgotten_wrap_stays_the_same_mistake(results):
    first = results["patch_wrapped_once"][0]
    mpi.assert_same(first["value"], mpi.serial("patch_wrapped_once"))
    assert first["errors"] == [("stale-ghost", "u")]
    assert first["inserted"] == 3  # The first of the four steps has just had its wrap.


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        ("far", "reaches 2 cells.*ghost_layers=2"),
        ("absolute", "distance is not constant"),
        ("in place", "update 'u' in place"),
        ("outside", "outside the array of 'bare'"),
        ("own array", "'u' that is no whole array of a PatchData"),
        ("other layers", "'u' whose cells or ghost layers"),
        ("legacy", "'plain', which is no field of ps.grids"),
        ("replace", "'u' cannot be given an array"),
        ("swap", "'u' cannot take the array of 'bare'"),
        ("own class", "'ones' cannot be cut"),
        ("thick", "too many ranks: 'thick' has 4 ghost layers"),
    ],
)
def test_what_would_differ_from_a_serial_run_is_refused(results, attempt, words):
    assert all(re.search(words, each["value"][attempt] or "") for each in results["patch_refusals"])
