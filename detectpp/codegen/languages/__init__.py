"""Holds a printer for each language, which turns expressions, functions and constants into source code."""

from detectpp.codegen.languages.c import C
from detectpp.codegen.languages.javascript import JavaScript
from detectpp.codegen.languages.printer import Printer
from detectpp.codegen.languages.python import Python

PRINTERS: dict[str, type[Printer]] = {"c": C, "js": JavaScript, "python": Python}
