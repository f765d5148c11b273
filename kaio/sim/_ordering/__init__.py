"""The happens-before relation between memory accesses, on which the race checks rest."""
