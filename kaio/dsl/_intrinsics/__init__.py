"""The GPU's own operations: thread indices, collectives, atomics, bits and inline PTX."""
