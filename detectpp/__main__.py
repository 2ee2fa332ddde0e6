"""`python -m detectpp`."""

from detectpp.cli import main

main()
