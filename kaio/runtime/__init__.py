"""Devices, their memory, streams and modules, on a GPU or on the simulator.

Modules and graphs are imported only when a device makes one, since most programs have neither.
"""

from kaio.runtime._arrays._buffer import Buffer
from kaio.runtime._backends._backend import DeviceInfo, MemoryInfo
from kaio.runtime._device import Device
from kaio.runtime._launch._launcher import Launcher
from kaio.runtime._queue._streams import Event, Stream

__all__ = [
    "Buffer",
    "Device",
    "DeviceInfo",
    "Event",
    "Launcher",
    "MemoryInfo",
    "Stream",
]
