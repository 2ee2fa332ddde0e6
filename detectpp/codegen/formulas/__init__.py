"""Builds the formulas of a generated decoder, each written once for all languages.

They follow the NumPy reference in `devices/reference`, and the steps after it in `decoding`. The functions here return
expressions and functions of generated code, and compute no boxes themselves.
"""
