"""Reads tensors from files, folders and pipes."""
