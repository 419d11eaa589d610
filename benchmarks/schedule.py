"""How near the scheduler comes to the optimum, and how long it takes.

python benchmarks/schedule.py [quality] [speed]
"""

import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.sketches import distinct
from support.timetables import device_heat, optimum, random_ops

from graphdh.ir.dataflow import dependency_dag
from graphdh.ir.loops import unrolled
from graphdh.ir.resolve import resolve
from graphdh.schedule import schedule


def quality() -> None:
    print("ops  graphs  optimal  mean excess  worst excess  one by one, mean excess")
    for count, graphs in ((5, 1000), (6, 1000), (7, 300), (8, 100)):
        tables = [schedule(random_ops(seed, count)) for seed in range(graphs)]
        pairs = [(table, optimum(table)) for table in tables]
        excess = [table.makespan / best - 1 for table, best in pairs]
        serial = statistics.mean(table.serial_seconds / best - 1 for table, best in pairs)
        optimal = statistics.mean(each < 1e-9 for each in excess)
        print(
            f"{count:3}{graphs:8}{optimal:9.0%}{statistics.mean(excess):13.1%}"
            f"{max(excess):14.1%}{serial:12.0%}"
        )


def speed() -> None:
    def seconds(function, *arguments):
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    many = distinct(10_000)
    graph = seconds(lambda: dependency_dag(unrolled(resolve(many).body)))
    print(f"10,000 distinct ops, the dependency graph alone: {graph:.2f} s")
    for name, program in (
        ("10,000 distinct ops on the host", many),
        ("10,000 random ops on five lanes", random_ops(0, 10_000)),
        ("a loop of 10**9 steps", device_heat(10**9)),
    ):
        taken = seconds(schedule, program)
        print(f"{name}: {taken:.2f} s, {taken / graph:.1f} times that")


if __name__ == "__main__":
    for study in (quality, speed):
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            study()
