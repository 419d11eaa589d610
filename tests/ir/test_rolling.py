from hypothesis import given
from hypothesis import strategies as st

from graphdh.ir.rolling import Repeat, Roller, length, occurrences, split, unroll

symbols = st.sampled_from("abcd")
nests = st.recursive(
    symbols,
    lambda inner: st.builds(
        lambda parts, n: "".join(parts) * n, st.lists(inner, max_size=4), st.integers(1, 5)
    ),
    max_leaves=10,
)
texts = st.lists(nests, max_size=4).map("".join)


def rolled(text):
    roller = Roller()
    for symbol in text:
        roller.append(symbol)
    return roller


def shown(items):
    return "".join(f"({shown(i.body)}){i.count}" if isinstance(i, Repeat) else i for i in items)


@given(texts)
def test_unrolling_gives_back_the_symbols(text):
    roller = rolled(text)
    assert "".join(unroll(roller.items())) == text
    assert len(roller) == length(roller.items()) == len(text)
    assert occurrences(roller.items()) == {symbol: text.count(symbol) for symbol in set(text)}


@given(texts)
def test_what_is_expected_has_just_come_and_may_be_skipped(text):
    for end in range(len(text)):
        roller = rolled(text[:end])
        symbols, laps = roller.expected
        assert text[:end].endswith("".join(symbols))
        more = "".join(symbols) * min(laps, 7)
        roller.advance(len(more))
        assert "".join(unroll(roller.items())) == text[:end] + more


def test_the_rest_of_an_inner_loop_is_expected():
    assert rolled(("ab" * 9 + "o") * 3 + "abab").expected == (["a", "b"], 7)


@given(texts, st.data())
def test_any_head_and_tail_can_be_cut_out(text, data):
    roller, at = rolled(text), data.draw(st.integers(0, len(text)))
    head, tail = split(roller.items(), at)
    assert ("".join(unroll(head)), "".join(unroll(tail))) == (text[:at], text[at:])
    assert "".join(unroll(roller.last(len(text) - at))) == text[at:]


@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=3), st.integers(0, 4), st.booleans())))
def test_whole_loops_mix_with_single_symbols(pieces):
    roller = Roller()
    for body, count, at_once in pieces:
        if at_once:
            roller.repeat(tuple(body), count)
        else:
            for symbol in body * count:
                roller.append(symbol)
    assert "".join(unroll(roller.items())) == "".join(body * count for body, count, _ in pieces)


@given(texts, st.text("abcd", min_size=1, max_size=12))
def test_the_size_does_not_grow_with_the_step_count(setup, step):
    few, many = (shown(rolled(setup + step * n).items()) for n in (120, 240))
    assert sum(map(str.isalpha, few)) == sum(map(str.isalpha, many))


def test_loops_nest():
    assert shown(rolled("s" + ("abc" * 100 + "o") * 1000 + "e").items()) == "s((abc)100o)1000e"


def test_an_inner_loop_may_run_longer_than_before():
    text = ("ab" * 3 + "o") * 4 + "ab" * 9 + "o"
    assert shown(rolled(text).items()) == "((ab)3o)4(ab)9o"


def test_a_first_step_that_does_more_leaves_the_loop_in_step():
    assert shown(rolled("axbc" + "abc" * 9).items()) == "axbc(abc)9"


def test_a_loop_that_was_left_midway_keeps_its_start():
    assert shown(rolled("abc" * 9 + "ab").items()) == "(abc)9ab"


def test_a_body_too_long_to_stay_open_still_rolls():
    body, roller = [object() for _ in range(5000)], Roller()
    for symbol in body * 3:
        roller.append(symbol)
    assert roller.items() == (Repeat(3, tuple(body)),)
