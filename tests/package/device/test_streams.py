"""What both devices do takes the `gpu` fixture. What only a late device shows, does not."""

import numpy as np
import pytest
from support.devices import gpu  # noqa: F401

from graphdh.device import cupy, cupyx
from graphdh.device.work import CARDS

# ruff: noqa: F811


def two_streams(cp, non_blocking=True):
    return (cp.cuda.Stream(non_blocking=non_blocking) for _ in range(2))


def settled(cp, value):
    array = cp.full(4, value)
    cp.cuda.Device().synchronize()
    return array


def test_without_a_wait_a_stream_reads_what_another_has_yet_to_write():
    (first, second), a = two_streams(cupy), settled(cupy, 1.0)
    with first:
        a += 1
    with second:
        b = 10 * a
    cupy.cuda.Device().synchronize()
    assert (float(a[0]), float(b[0])) == (2, 10)


def test_an_event_orders_two_streams(gpu):
    (first, second), a = two_streams(gpu.cupy), settled(gpu.cupy, 1.0)
    with first:
        a += 1
    second.wait_event(first.record())
    with second:
        assert float((10 * a)[0]) == 20


def test_the_default_stream_waits_for_blocking_streams_and_they_for_it(gpu):
    (first, second), a = two_streams(gpu.cupy, non_blocking=False), settled(gpu.cupy, 1.0)
    with first:
        a += 1
    a *= 3
    with second:
        assert float(a[0]) == 6


def test_the_default_stream_does_not_wait_for_a_non_blocking_one():
    a = settled(cupy, 1.0)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        a += 1
    assert float(a[0]) == 1
    while not stream.done:
        pass
    assert float(a[0]) == 2


def test_a_copy_with_pinned_memory_runs_late_and_one_with_ordinary_memory_does_not():
    pinned, ordinary, back = cupyx.zeros_pinned(4), np.zeros(4), cupyx.zeros_pinned(4)
    with cupy.cuda.Stream() as stream:
        late, early = cupy.asarray(pinned), cupy.asarray(ordinary)
        late.get(out=back, blocking=False)
    pinned[:] = ordinary[:] = 7
    assert back[0] == 0
    stream.synchronize()
    assert (back[0], float(early[0])) == (7, 0)


def test_a_capture_runs_nothing_and_its_graph_runs_all_of_it_as_one_launch(gpu):
    (first, second), a, b = two_streams(gpu.cupy), settled(gpu.cupy, 1.0), settled(gpu.cupy, 0.0)
    with first:
        first.begin_capture()
        a *= 2
        second.wait_event(first.record())
        with second:
            assert second.is_capturing()
            b += a + 1
        first.wait_event(second.record())
        graph = first.end_capture()
        assert float(a[0]) == 1 and not second.is_capturing()
        before = CARDS[0].launches
        for _ in range(3):
            graph.launch()
        assert CARDS[0].launches - before == 3 * gpu.simulated
        assert (float(a[0]), float(b[0])) == (8, 3 + 5 + 9)


def test_in_a_graph_a_missing_edge_gives_a_wrong_result():
    (first, second), a, b = two_streams(cupy), settled(cupy, 1.0), settled(cupy, 0.0)
    with first:
        first.begin_capture()
        second.wait_event(first.record())
        a += 1
        with second:
            b += a
        first.wait_event(second.record())
        first.end_capture().launch()
        assert float(b[0]) == 1


@pytest.mark.parametrize(
    ("forbidden", "ends_capture"),
    [
        (lambda cp, stream, a: stream.synchronize(), True),
        (lambda cp, stream, a: cp.cuda.Device().synchronize(), True),
        (lambda cp, stream, a: stream.record().synchronize(), True),
        (lambda cp, stream, a: a.get(), False),
        (lambda cp, stream, a: a.set(np.zeros(4)), False),
        (lambda cp, stream, a: bool(a.sum() > 0), False),
        (lambda cp, stream, a: a[a > 0], False),
    ],
    ids=["stream", "device", "event", "get", "set", "bool", "mask"],
)
def test_the_host_cannot_wait_or_transfer_during_a_capture(gpu, forbidden, ends_capture):
    a = settled(gpu.cupy, 1.0)
    with gpu.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError):
            forbidden(gpu.cupy, stream, a)
        if ends_capture:
            with pytest.raises(gpu.cupy.cuda.runtime.CUDARuntimeError, match="CaptureInvalidated"):
                stream.end_capture()
        else:
            stream.end_capture()
        assert not stream.is_capturing() and float(a[0]) == 1


def test_a_capture_must_wait_for_each_stream_that_took_part(gpu):
    (first, second), a = two_streams(gpu.cupy), settled(gpu.cupy, 1.0)
    first.begin_capture()
    second.wait_event(first.record())
    with second:
        a += 1
    with pytest.raises(RuntimeError, match="CaptureUnjoined"):
        first.end_capture()


def test_the_default_stream_neither_captures_nor_works_beside_a_blocking_capture(gpu):
    with pytest.raises(RuntimeError, match="default"):
        gpu.cupy.cuda.Stream.null.begin_capture()
    stream = gpu.cupy.cuda.Stream()
    stream.begin_capture()
    with pytest.raises(RuntimeError, match="CaptureImplicit"):
        gpu.cupy.cuda.Stream.null.is_capturing()
    stream.end_capture()


def test_an_array_or_a_stream_of_the_other_device_is_refused():
    with cupy.cuda.Device(1):
        far, stream = cupy.arange(4.0), cupy.cuda.Stream()
    assert far.device.id == far[1:].device.id == 1 and cupy.cuda.Device().id == 0
    for use in (lambda: far + 1, lambda: far.fill(0), lambda: far.sum()):
        with pytest.raises(ValueError, match="on device 1"):
            use()
    with pytest.raises(RuntimeError, match="device 1"):
        stream.use()
    with pytest.raises(RuntimeError, match="InvalidDevice"):
        cupy.cuda.Device(2).use()
    assert (cupy.asarray(far) + 1).tolist() == [1, 2, 3, 4]


def test_elapsed_time_needs_both_events_to_have_happened():
    start, end = (cupy.cuda.Stream.null.record() for _ in range(2))
    with pytest.raises(RuntimeError, match="NotReady"):
        cupy.cuda.get_elapsed_time(start, end)
    end.synchronize()
    assert cupy.cuda.get_elapsed_time(start, end) > 0


def test_the_end_of_a_with_block_forgets_a_stream_that_was_made_current_by_use(gpu):
    cuda = gpu.cupy.cuda
    with cuda.Stream() as outer:
        cuda.Stream().use()
        with cuda.Stream():
            pass
        assert cuda.get_current_stream() == outer
    assert cuda.get_current_stream() == cuda.Stream.null


def test_the_profiler_times_each_call_and_waits_for_it(gpu):
    with gpu.trace():
        from cupy.linalg import norm
        from cupyx.profiler import benchmark, time_range

        a = gpu.cupy.zeros(4)

        @time_range("step", sync=True)
        def step(amount):
            a[...] += amount

        times = benchmark(step, (0.5,), n_repeat=3, n_warmup=1)
        assert float(norm(a)) == 4
    assert times.gpu_times.shape == (1, 3) and times.cpu_times.min() > 0 and "step" in str(times)
