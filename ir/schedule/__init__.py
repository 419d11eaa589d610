"""Placing a program's ops on the host, the compute streams and the copy engines."""

from graphdh.ir.schedule.dispatch import Lane
from graphdh.ir.schedule.machine import Engine, InvalidOption, Machine
from graphdh.ir.schedule.placements import Placement, Timetable
from graphdh.ir.schedule.scheduler import timetable

__all__ = ["Engine", "InvalidOption", "Lane", "Machine", "Placement", "Timetable", "timetable"]
