"""Timing and autotuning."""
