import pytest

from graphdh.planning.choices import Caches, Choices
from graphdh.planning.grid import Grid, Ring
from graphdh.planning.strategy import Strategy
from graphdh.runtime.cache import cache_folder
from graphdh.runtime.tuner import Tuner

CUBE = Grid((Ring(2, 258, 1, 256), Ring(1, 258, 1, 256)), (0,))
CHOICES = Choices(CUBE, 16 * 258**3, threads=4, caches=Caches(), may_pad=True)
BEST = Strategy(threads=4, depth=5, rows=4, tile=64, padded=True)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDH_CACHE_DIR", str(tmp_path))


def cost(strategy):
    """A bowl around BEST, in seconds for a unit of work."""
    pairs = zip(vars(strategy).values(), vars(BEST).values(), strict=True)
    return 1e-9 * (1 + 0.4 * sum(abs(a - b) / max(a, b) for a, b in pairs if a != b))


def tuned(seconds, cost=cost, choices=CHOICES, cores=4):
    """The tuner after a run, and the seconds that each unit of work took on average."""
    tuner, elapsed, done = Tuner("loop", choices, 256**3), 0, 0
    while elapsed < seconds:
        work = tuner.budget
        time = work * cost(tuner.strategy)
        tuner.report(work, time, time * min(cores, tuner.strategy.threads))
        elapsed, done = elapsed + time, done + work
    return tuner, elapsed / done


def test_it_climbs_to_the_best_strategy_and_remembers_it():
    assert CHOICES.guess() != BEST
    assert tuned(10)[0].best == BEST
    assert Tuner("loop", CHOICES, 1).strategy == BEST


def test_trying_others_costs_little_even_where_all_are_bad():
    guess = CHOICES.guess()
    tuner, average = tuned(2, lambda strategy: 1e-9 if strategy == guess else 4e-9)
    assert tuner.best == guess
    assert 1e-9 < average < 1.07e-9


@pytest.mark.parametrize(("seconds", "tries_padding"), [(0.03, False), (0.3, True)])
def test_padded_kernels_are_tried_only_in_a_run_that_can_afford_them(seconds, tries_padding):
    square, tried = Grid((Ring(1, 34, 1, 32), Ring(0, 34, 1, 32)), ()), set()
    choices = Choices(square, 16 * 34**2, threads=1, caches=Caches(), may_pad=True)
    tuner = Tuner("small", choices, 32**2)
    for _ in range(round(seconds / 0.006)):
        tried.add(tuner.strategy.padded)
        tuner.report(1000, 0.006, 0.006)
    assert (True in tried) == tries_padding


def test_a_machine_that_gets_faster_fools_no_match():
    speed = iter(1e-9 * 0.98**n for n in range(10**6))
    assert tuned(0.5, lambda _: next(speed))[0].best == CHOICES.guess()


def test_on_a_busy_machine_it_gives_up_threads_at_once_and_takes_them_back_next_time():
    assert tuned(0.1, lambda each: 1e-9 * each.threads, cores=1)[0].best.threads == 1
    assert tuned(0.2, lambda each: 1e-9 / each.threads)[0].best.threads == 4


@pytest.mark.parametrize(
    "text", ["", "{", "[]", "[[1]]", "7", "[[9, 1, 1, 0, 0]]", "[[1, -1, 1, 0, 0]]", "[[1e999]]"]
)
def test_a_damaged_record_is_forgotten(text):
    tuned(1)
    (cache_folder() / "loop.json").write_text(text)
    assert Tuner("loop", CHOICES, 1).strategy == CHOICES.guess()


@pytest.mark.parametrize("threads", [1, 3])
def test_no_more_threads_are_tried_than_allowed(threads):
    tried = set()
    choices = Choices(CUBE, CHOICES.nbytes, threads, Caches())
    tuned(20, lambda strategy: tried.add(strategy) or cost(strategy), choices)
    assert max(each.threads for each in tried) == threads
    assert not any(each.padded for each in tried)


@pytest.mark.parametrize(("slowdown", "keeps_threads"), [(1.5, True), (8, False)])
def test_a_lone_run_gives_up_threads_only_if_that_wins_by_far(slowdown, keeps_threads):
    tuner, usual = Tuner("lone", CHOICES, 256**3, is_lone=True), CHOICES.guess().threads
    for _ in range(2000):
        work, threads = tuner.budget, tuner.strategy.threads
        seconds = 1e-9 * work * (slowdown if threads == usual else 1)
        tuner.report(work, seconds, seconds * threads)
    assert (tuner.best.threads == usual) == keeps_threads
