"""Generates a stand-alone decoder in C, JavaScript or Python for one reading of one model.

- `formulas` turns the reading into `functions` made of `expressions`, which belong to no language.
- `program` collects those formulas, and `description` writes the comment at the top of the decoder.
- A printer in `languages` turns formulas into source code, and the `templates` add the loops around them. Neither
  knows about any family of detectors.
- `project` renders all the files, and `folder` writes them.
"""
