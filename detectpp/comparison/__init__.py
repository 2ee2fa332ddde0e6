"""Compares two results: by objects (`images`, `boxes`), by tensors (`dumps`, `tensors`, `rows`) or by `accuracy`."""
