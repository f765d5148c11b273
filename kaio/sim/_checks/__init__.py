"""The checks that `checks=False` turns off: races, uninitialised reads and missing waits."""
