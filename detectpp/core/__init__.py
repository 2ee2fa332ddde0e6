"""What every other part shares: arrays, checks of parameters, geometry, timing and the model vocabulary."""
