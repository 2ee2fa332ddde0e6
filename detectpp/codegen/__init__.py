"""Writes a stand-alone decoder for one reading of one model.

`formulas` turns the reading into functions made of `expressions`. A printer in `languages` spells them, and the
`templates` put loops around them. Printers and templates know nothing of detectors.
"""
