"""Real runs on three ranks. benchmarks/mpi/agreement.py runs every case, on other counts too."""

import io
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from support import mpi, mpi_cases, mpi_scripts

import graphdh
from graphdh.mpi.scaling import Scaling
from graphdh.recording.watching.watcher import WATCHER

AS_SERIAL = ["exchanges", "slices", "restarted", "time_loop", "time_loop+fast"]
AS_SERIAL += ["coordinates", "reductions", "walls_before_the_exchange+auto"]
AS_SERIAL += ["own_compiler_flags+fast", "bare_helpers"]
AS_SERIAL += ["walls_and_no_exchange", "one_cell", "masks", "seeded_noise_in_blocks"]
TILED = ["tiled_loops+fast", "tiled_loops_on_threads+verify"]
AS_SERIAL += [*TILED, "root_alone_looks_at_its_block+fast", "kept_block+fast"]
AS_SERIAL += ["wall_values_written_beside_the_thread+fast", "ranks_pause_within_steps+fast"]
RANDOM = ["random_programs", "random_programs+auto"]
OTHERS = ["conventions", "saved", "refusals", "interrupted+fast", "timed", *RANDOM]
OTHERS += ["forgotten_periodic_exchange", "unseeded_noise", "failed_files"]
OTHERS += ["root_alone_reads_its_block", "as_a_serial_script_sees_it", "corrupted_replay+verify"]
OTHERS += ["fills_of_each_ranks_own", "fills_of_each_ranks_own+fast"]
AS_SERIAL += ["boundary_callback", "gpu_loop+fast", "block_as_domain", "exchange_then_boundaries"]
OTHERS += ["gpu_cards", "callbacks_that_keep_or_move_links", "cell_by_cell"]
OTHERS += ["writes_to_neighbours+fast", "writes_to_neighbours+verify", "timed_by_mpi+fast"]
UNDISTRIBUTED = {"bare_once": "bare NumPy arrays", "bare_loop": "bare NumPy arrays"}


@pytest.fixture(scope="module")
def results():
    return mpi.on_ranks(3, [*AS_SERIAL, *OTHERS, *UNDISTRIBUTED])


def values(results, name):
    return [each["value"] for each in results[name]]


@pytest.mark.parametrize("name", AS_SERIAL)
def test_a_serial_script_gives_the_serial_result_and_no_error(results, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mpi.assert_same(results[name][0]["value"], mpi.serial(name))
    assert [each["fallbacks"] for each in results[name]] == [[]] * 3
    if name not in TILED:  # Those leave out exchanges and boundaries at random.
        assert [each["errors"] for each in results[name]] == [[]] * 3


@pytest.mark.parametrize(("name", "words"), UNDISTRIBUTED.items())
def test_a_program_with_nothing_to_distribute_is_refused_by_name(results, name, words):
    assert all(words in each["error"] for each in results[name])


def test_the_conventions_are_those_of_pystencils_parallel_handling(results):
    def each(key):
        return [value[key] for value in values(results, "conventions")]

    whole = np.tile([0.0, 0, 1, 1, 1, 2, 2, 2], (6, 1))
    assert each("shape") == [(6, 8)] * 3
    assert each("block") == [((0, 0), (6, 2)), ((0, 2), (6, 3)), ((0, 5), (6, 3))]
    assert each("root") == [True, False, False]
    assert each("notes") == [[0], [1], [2]]
    assert each("own max") == [0, 1, 2]
    assert each("lowest row") == [1, 0, 0]
    assert each("stock's parallel") == [True] * 3
    np.testing.assert_equal(each("gathered"), [whole, None, None])
    np.testing.assert_equal(each("all"), [whole] * 3)
    np.testing.assert_equal(each("sum"), [[4.5, 3], None, None])
    np.testing.assert_equal(each("max"), [[2]] * 3)


def test_a_checkpoint_is_the_serial_file(results):
    saved = np.load(io.BytesIO(values(results, "saved")[0]["state.npz"]))
    np.testing.assert_equal(dict(saved), dict(mpi_cases.checkpointed().cpu_arrays))


def test_the_vtk_pieces_make_up_the_domain(results):
    files, dh = values(results, "saved")[0], mpi_cases.checkpointed()
    u, w = np.zeros((7, 9)), np.zeros((7, 9, 3))
    for piece in ElementTree.fromstring(files["out_00000003.pvti"]).iter("Piece"):
        x0, x1, y0, y1, *_ = map(int, piece.get("Extent").split())
        head, data = files[piece.get("Source")].split(b'<AppendedData encoding="raw">_')
        arrays = ElementTree.fromstring(head + b"</VTKFile>").iter("DataArray")
        for whole, array in zip((u[..., None], w), arrays, strict=True):
            part, start = whole[x0:x1, y0:y1].swapaxes(0, 1), int(array.get("offset")) + 8
            part.flat = np.frombuffer(data, array.get("type").lower(), part.size, start)
    np.testing.assert_equal(u, dh.gather_array("u"))
    np.testing.assert_equal(w, np.pad(dh.gather_array("w"), [(0, 0), (0, 0), (0, 1)]))


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        ("wide stencil", "reaches 2 cells far.*default_ghost_layers=2"),
        ("in place", "updates 'u' in place"),
        ("one array twice", "updates 'v' in place"),
        ("absolute", "distance is not constant"),
        ("own result", "writes 'own', of which each rank has a copy"),
        ("own list", "own index list 'cells'"),
        ("view", "whole of 'u'"),
        ("replace", "cannot be replaced"),
        ("functor", "exchange functor"),
        ("copy", "use save_all"),
        ("thick ghosts", "too many ranks: 'thick' has 6 ghost layers"),
        ("tiny domain", "too many ranks"),
    ],
)
def test_what_would_differ_from_a_serial_run_is_refused(results, attempt, words):
    assert all(re.search(words, each[attempt] or "") for each in values(results, "refusals"))


@pytest.mark.parametrize("name", RANDOM)
def test_random_serial_programs_see_what_they_would_in_one_process(results, name):
    mpi.assert_same(results[name][0]["value"], mpi.serial(name))


def test_only_the_exchanges_that_are_needed_are_inserted(results):
    # The first step finds all cells as the script set them, and `w` is never written.
    assert [each["inserted"] for each in results["walls_and_no_exchange"]] == [4 + 20] * 3
    assert [each["inserted"] for each in results["time_loop"]] == [0] * 3


def test_a_serial_mistake_stays_the_same_mistake(results):
    name = "forgotten_periodic_exchange"
    mpi.assert_same(results[name][0]["value"], mpi.serial(name))
    assert all(("stale-ghost", "u") in each["errors"] for each in results[name])


def test_unseeded_generators_make_one_field(results):
    (draws, field), *others = values(results, "unseeded_noise")
    assert [each for each, _ in others] == [draws] * 2
    assert np.unique(field).size == field.size


def test_a_file_that_fails_raises_on_every_rank_and_the_run_goes_on(results):
    expected = ["FileNotFoundError"] * 3, mpi_scripts.noisy().max("u")
    assert values(results, "failed_files") == [expected] * 3


def test_one_rank_alone_gets_fresh_ghost_cells_wherever_the_others_wait(results):
    dh = mpi_scripts.noisy(names="uvw")
    seen = values(results, "root_alone_reads_its_block")[0]
    assert len(seen) == 2
    for block in seen:
        dh.run_kernel(mpi_scripts.kernels()[0])
        np.testing.assert_allclose(block, dh.cpu_arrays["v"][:, : block.shape[1]], rtol=1e-14)
        dh.swap("u", "v")


def test_as_serial_gives_every_rank_the_serial_values(results):
    for value in values(results, "as_a_serial_script_sees_it"):
        mpi.assert_same(value, mpi.serial("as_a_serial_script_sees_it"))


def test_a_replay_runs_natively_and_sends_what_the_model_counts(results):
    with graphdh.trace() as trace:
        mpi_cases.time_loop()
    model = Scaling(trace.graph().program).strong(3)
    plain, fast = (
        sum(each["executed"]["sent_bytes"] for each in results[name])
        for name in ("time_loop", "time_loop+fast")
    )
    whole_steps = 1 + 2 + 2  # the last swap period of each run
    assert model.trimmed_bytes < model.whole_bytes == plain / 48
    assert fast == whole_steps * model.whole_bytes + (48 - whole_steps) * model.trimmed_bytes
    for each in results["time_loop+fast"]:
        assert each["executed"]["native_kernel_calls"] == 48
        assert each["executed"]["messages"] == 2 * 48


@pytest.mark.parametrize("name", TILED)
def test_plain_loops_are_replayed_on_ranks(results, name):
    for counts in (each["executed"] for each in results[name]):
        assert counts["native_kernel_calls"] > 0.9 * counts["kernel_calls"]


def test_a_loop_goes_on_natively_after_a_rank_has_paused(results):
    found = results["ranks_pause_within_steps+fast"]
    assert all(each["executed"]["native_kernel_calls"] >= 90 for each in found)


def test_one_ranks_read_of_its_block_leaves_the_loop_native_on_all(results):
    found = results["root_alone_looks_at_its_block+fast"]
    assert all(each["executed"]["native_kernel_calls"] >= 40 for each in found)


@pytest.mark.skipif(not WATCHER.is_possible, reason="needs the events of Python 3.12")
def test_calls_on_a_kept_block_wait_between_its_uses(results):
    assert all(each["executed"]["native_kernel_calls"] >= 40 for each in results["kept_block+fast"])


def test_a_replay_passes_on_what_ranks_fill_differently(results):
    plain, fast = (results[f"fills_of_each_ranks_own{mode}"][0] for mode in ("", "+fast"))
    assert fast["executed"]["native_kernel_calls"] >= 30
    mpi.assert_same(fast["value"], plain["value"])


def test_verify_raises_on_all_ranks_and_names_the_one_that_differs(results):
    errors = [each["error"] for each in results["corrupted_replay+verify"]]
    assert all("differed from stock pystencils: in the block of rank 2" in each for each in errors)


def test_verify_repeats_writes_to_neighbours_and_leaves_their_messages_uncounted(results):
    fast, verified = (results[f"writes_to_neighbours+{mode}"][0] for mode in ("fast", "verify"))
    mpi.assert_same(verified["value"], mpi.serial("writes_to_neighbours"))
    assert verified["executed"]["sent_bytes"] == fast["executed"]["sent_bytes"]


def test_the_clock_of_mpi_runs_the_calls_that_wait(results):
    assert all(timed == in_all > 0 for timed, in_all in values(results, "timed_by_mpi+fast"))


def test_a_script_may_finalize_mpi_while_calls_wait(tmp_path):
    script = """
import graphdh
from mpi4py import MPI
dh = graphdh.create_data_handling((8, 8), periodicity=True, parallel=True, fast=True)
dh.add_array("u")
dh.fill("u", 1.0)
exchange = dh.synchronization_function(["u"])
for _ in range(3):
    exchange()
MPI.Finalize()
assert MPI.Is_finalized() and dh.max("u", reduce=False) == 1
"""
    done = mpi.mpiexec(2, sys.executable, "-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_model_hides_only_the_first_messages_of_a_sweep():
    with graphdh.trace() as trace:
        mpi_cases.streaming()
    shallow, deep = (Scaling(trace.graph().program).weak(2, depth) for depth in (1, 4))
    assert deep.trimmed_bytes == shallow.trimmed_bytes
    assert shallow.trimmed_seconds < deep.trimmed_seconds < deep.whole_seconds


def test_a_loop_that_works_cell_by_cell_keeps_to_its_own_block(results):
    assert values(results, "cell_by_cell") == [[(9, 2)], [(9, 3)], [(9, 3)]]


def test_each_rank_takes_a_card_of_its_own_unless_the_script_names_one(results):
    assert values(results, "gpu_cards") == [(1, 0), (1, 1), (1, 0)]


def test_device_kernels_between_messages_run_natively(results):
    assert [each["executed"]["native_kernel_calls"] for each in results["gpu_loop+fast"]] == [9] * 3


def test_a_boundary_callback_whose_changes_would_be_lost_is_refused(results):
    for view, setter, moved in values(results, "callbacks_that_keep_or_move_links"):
        assert "cannot keep" in view and "cannot keep" in setter and "cannot move" in moved


def test_ctrl_c_on_one_rank_stops_all_after_the_same_whole_step(results):
    steps, states = zip(*values(results, "interrupted+fast"), strict=True)
    assert len(set(steps)) == 1
    mpi.assert_same(states[0], mpi_cases.time_loop([steps[0]]))


def test_timed_runs_take_equally_many_steps_on_all_ranks(results):
    assert len(set(values(results, "timed"))) == 1


def test_a_plain_loop_is_replayed_on_a_single_rank_too():
    ((result,),) = mpi.on_ranks(1, [name := "root_alone_looks_at_its_block+fast"]).values()
    mpi.assert_same(result["value"], mpi.serial(name))
    assert result["executed"]["native_kernel_calls"] >= 40
