from functools import cache

import pytest
from support.devices import hooked
from support.kernels import CASES

SAMPLES = ("variable_shape", "typed", "tensor", "upwind", "guarded", "random", "symbolic", "tri")


@cache
def made(name):
    with hooked():
        return CASES[name]()


def described(name):
    return made(name).launch().kernel


NAMES = [name for name in CASES if name.startswith(SAMPLES)]


def test_the_text_is_the_one_that_pystencils_compiles():
    assert {name: described(name).source.code for name in NAMES} == {
        name: made(name).kernel.get_c_code() for name in NAMES
    }


def test_every_kernel_that_visits_a_box_can_visit_a_part_of_it():
    assert [name for name in NAMES if not described(name).host_source.partial] == ["triangle"]


def test_a_reduction_can_be_cut():
    assert described("reduction-Add").host_source.partial


@pytest.mark.parametrize(
    ("name", "threaded"), [("optimised-openmp", True), ("optimised-blocked", False)]
)
def test_only_pystencils_own_code_starts_threads(name, threaded):
    assert (described(name).source.threaded, described(name).host_source.threaded) == (
        threaded,
        False,
    )
    assert CASES[name]().launch().kernel.source.threaded == threaded


@pytest.mark.parametrize(("name", "needs"), [("random_numbers", True), ("upwind", False)])
def test_pystencils_runtime_is_included_and_found_only_where_it_is_needed(name, needs):
    source = described(name).source
    assert any("pystencils_runtime" in header for header in source.headers) == needs
    assert any(flag.startswith("-I") for flag in source.compiler) == needs
    assert not any("pystencils_runtime" in each for each in described(name).host_source.headers)


def test_plain_arithmetic_needs_no_header():
    assert described("tensor").host_source.headers == ()
