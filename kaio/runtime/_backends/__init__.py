"""The interface to a device, and its two implementations: the driver and the simulator."""
