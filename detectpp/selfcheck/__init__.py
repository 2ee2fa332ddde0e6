"""Checks a driver's kernels against the NumPy reference."""
