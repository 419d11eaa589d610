import subprocess

import pytest

from graphdh.codegen.cpp.text import fixed

# Each thread takes its pace for every row of its share.
MAIN = """
#include <cstdio>

int main(int count, char **paces) {
    graphdh::Shares shares;
    shares.fit(count -= 2);
    const int shortest = std::atoi(paces[1]);
    const auto start = [&](int rank) { return shares.start(rank, count, 120, shortest); };
    for (int round = 0; round < 50; ++round) {
        for (int rank = 0; rank < count; ++rank)
            shares.report(rank, (start(rank + 1) - start(rank)) * std::atof(paces[rank + 2]));
        shares.adjust();
    }
    for (int rank = 0; rank <= count; ++rank) std::printf("%ld ", (long)start(rank));
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("shares") / "shares"
    text = fixed("values.hpp") + fixed("stage.hpp") + fixed("shares.hpp") + MAIN
    subprocess.run(["g++", "-std=c++17", "-xc++", "-", "-o", path], input=text.encode(), check=True)
    return path


@pytest.mark.parametrize(
    ("shortest", "paces", "starts"),
    [
        (0, (1, 1, 1), [0, 40, 80, 120]),
        (0, (1, 2), [0, 80, 120]),
        (10, (3, 2, 2), [0, 30, 75, 120]),
        (0, (1, 100), [0, 90, 120]),
        (50, (1, 100), [0, 65, 120]),
        (60, (0, 1), [0, 60, 120]),
    ],
    ids=["even", "twice as slow", "three", "at least half", "room for seams", "no room"],
)
def test_a_slower_thread_gets_less(program, shortest, paces, starts):
    printed = subprocess.check_output([program, *map(str, (shortest, *paces))])
    assert list(map(int, printed.split())) == starts
