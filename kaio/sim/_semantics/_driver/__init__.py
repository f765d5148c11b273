"""The device functions that the driver supplies: `printf`, `assert`, `malloc` and `free`."""
