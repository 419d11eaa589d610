import pytest

from graphdh.ir.symbols import TripCount

N = 3600


def filled(count):
    return count.share * N + count.offset if isinstance(count, TripCount) else count


@pytest.mark.parametrize(
    "formula",
    [
        lambda count: (count - 3) // 2,
        lambda count: 2 + 3 * ((count - 4) // 6),
        lambda count: sum(divmod(count // 2 - 1, 3)),
        lambda count: count - count // 4 * 4,
        lambda count: (count - 9) % 5,
    ],
)
@pytest.mark.parametrize("offset", [0, 1, 5])
def test_a_trip_count_computes_as_a_multiple_of_each_divisor_does(formula, offset):
    assert filled(formula(TripCount(offset=offset))) == formula(N + offset)


def test_a_trip_count_is_larger_than_any_number():
    count = TripCount() // 1000 - 10**30
    assert 10**40 < count < count + 1 < TripCount()
    assert min(count, 3) == 3
