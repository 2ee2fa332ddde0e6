"""Code that all other packages share: arrays, parameter checks, geometry, timing and the model vocabulary."""
