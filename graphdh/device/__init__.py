"""A simulated GPU: memory that is apart from the host's, so that a missing transfer shows."""

from graphdh.device.array import DeviceArray
from graphdh.device.handler import SimulatedArrayHandler

__all__ = ["DeviceArray", "SimulatedArrayHandler"]
