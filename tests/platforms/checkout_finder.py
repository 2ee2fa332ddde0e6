"""Lets an emulated Python import detectpp from the checkout that DETECTPP_CHECKOUT names, as an editable install would.

Nothing names a checkout on disk, so several can share one emulated machine.
"""

import os
import sys
from importlib.util import spec_from_file_location
from pathlib import Path

FOLDERS = {"detectpp": "detectpp", "detectpp.kernels": "kernels"}


class CheckoutFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in FOLDERS:
            return None
        return spec_from_file_location(name, Path(os.environ["DETECTPP_CHECKOUT"], FOLDERS[name], "__init__.py"))


sys.meta_path.append(CheckoutFinder)
