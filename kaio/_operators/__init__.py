"""Operators: functions of arrays that torch and JAX can trace and differentiate."""
