"""Devices, their memory, streams and modules, on a GPU or on the simulator."""

from kaio.runtime._arrays._buffer import Buffer
from kaio.runtime._backends._backend import DeviceInfo, MemoryInfo
from kaio.runtime._device import Device
from kaio.runtime._function import Function, Occupancy
from kaio.runtime._graph import Graph
from kaio.runtime._launch._launcher import Launcher
from kaio.runtime._module import Module
from kaio.runtime._queue._streams import Event, Stream

__all__ = [
    "Buffer",
    "Device",
    "DeviceInfo",
    "Event",
    "Function",
    "Graph",
    "Launcher",
    "MemoryInfo",
    "Module",
    "Occupancy",
    "Stream",
]
