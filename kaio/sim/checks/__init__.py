"""The checks that `checks=False` drops: races, unwritten memory, and results not waited for."""
