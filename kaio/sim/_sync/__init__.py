"""The hardware on which threads wait: barriers, mbarriers and the register pool."""
