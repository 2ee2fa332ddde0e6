"""Installs a CPU driver. Only `devices --install` calls this, and no other code uses the network.

Each attempt uses a new folder. Other processes do not see that folder until the driver in it has passed its check.
"""

import logging
import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock

from detectpp.devices.drivers import installed, verdicts
from detectpp.errors import DeviceError

if sys.platform == "win32":
    from detectpp.devices.drivers.intel_download import download
else:
    from detectpp.devices.drivers.pocl_download import download

log = logging.getLogger("detectpp")


def install(show_progress: bool) -> None:
    """Download and check the driver, unless one is already installed and passes the check."""
    icd_file = installed.icd_file()
    try:
        icd_file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(icd_file.with_name("lock")):
            try:
                if not _installed_driver_passes():
                    _install_new_driver(icd_file, show_progress)
            finally:
                _remove_unused(icd_file.parent)
    except OSError as error:
        fix = "make it writable," if sys.platform == "win32" else "set XDG_DATA_HOME to a writable folder"
        raise DeviceError(
            f"cannot install a driver in {icd_file.parent} ({error.strerror or error}); {fix} with 600 MB free"
        ) from error


def _installed_driver_passes() -> bool:
    """Return True if a driver is installed and passes the check."""
    if not (library := installed.library()):
        return False
    log.info("checking the driver that is already installed")
    if fault := verdicts.check_library(library).fault:
        log.info("replacing it, because it fails (%s)", fault)
    return not fault


def _install_new_driver(icd_file: Path, show_progress: bool) -> None:
    """Download a driver into a new folder and check it. If it passes, atomically point `icd_file` at it."""
    prefix = icd_file.with_name(f"{installed.NAME}-{os.urandom(4).hex()}")
    prefix.mkdir()
    library = download(prefix, show_progress)
    log.info("checking every kernel on it, which can take a minute")
    if fault := verdicts.check_library(library).fault:
        raise DeviceError(f"the downloaded driver fails here ({fault}), so it was not kept; try another OpenCL driver")
    temporary_file = prefix / icd_file.name
    temporary_file.write_bytes(os.fsencode(library))
    temporary_file.replace(icd_file)
    log.info("installed the driver in %s", icd_file.parent)


def _remove_unused(folder: Path) -> None:
    """Delete the folders of drivers that failed, were replaced, or were only partly downloaded."""
    in_use = Path(installed.library() or "").resolve()
    for prefix in folder.glob(f"{installed.NAME}-*"):
        if not in_use.is_relative_to(prefix.resolve()):
            shutil.rmtree(prefix, ignore_errors=True)
