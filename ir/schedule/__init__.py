"""Placing a program's ops on the host, the compute streams and the copy engines.

`scheduler` takes these steps:

    tasks, machine, split    give each op a cost and an engine, and split kernels that could overlap
    window                   unroll the first iterations of each loop
    search, dispatch         play them through in several orders, and keep the shortest
    bounds, memory           find what no schedule can beat, and the memory that this one holds
    placements, summary      the result, as data and as text
"""

from graphdh.ir.schedule.dispatch import Lane
from graphdh.ir.schedule.machine import Engine, InvalidOption, Machine
from graphdh.ir.schedule.placements import Placement, Timetable
from graphdh.ir.schedule.scheduler import timetable

__all__ = ["Engine", "InvalidOption", "Lane", "Machine", "Placement", "Timetable", "timetable"]
