"""The presets, as model files."""
