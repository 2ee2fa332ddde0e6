"""Descriptions of detectors, and the code that reads and writes them. Nothing here looks at a tensor's values.

- `spec` and `stored` define the description, `ModelSpec`.
- `load` makes one from a preset, a model file or a darknet cfg (`cfg`).
- `tables` reads a model file, with `schema`, `levels` and `pinned_table`. `consistency` and `idle_keys` validate it.
  `version1` and `version2` convert files of earlier releases.
- `keys` defines the flat options that change a description.
- `candidates` combines the caller's model and options with the facts in an export's own files (`exported`).
- `writing` writes a model file.
"""
