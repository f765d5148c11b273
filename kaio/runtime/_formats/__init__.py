"""Reads code as it comes: PTX text, CUDA C++, cubins and fatbins."""
