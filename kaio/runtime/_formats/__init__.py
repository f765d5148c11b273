"""Reads and checks code in each format: PTX, CUDA C++, cubins and fatbins."""
