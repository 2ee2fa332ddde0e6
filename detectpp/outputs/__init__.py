"""Sends the results of a run to its files, folders and pipes."""
