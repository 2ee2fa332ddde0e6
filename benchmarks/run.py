"""Times detectpp beside each installed peer: python benchmarks/run.py [cpu|gpu] [WORD...]

Words choose the races whose titles have any of them. The exit status is 1 if a Must is missed.
"""

import sys
from importlib import import_module

import harness
from detectpp.devices import select


def main(kind: str = "cpu", *words: str) -> int:
    print(f"{select(kind).name}\n\n{harness.HEADER}")
    missed = False
    for title, make in import_module(kind).RACES.items():
        if words and not any(word in title for word in words):
            continue
        try:
            row, is_met = harness.run(title, make())
        except ImportError as error:
            row, is_met = f"({title} is left out: {error})", True
        print(row, flush=True)
        missed |= not is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
