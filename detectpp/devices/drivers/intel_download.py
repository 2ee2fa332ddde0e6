"""Downloads Intel's OpenCL CPU driver from PyPI, for Windows. The driver also runs on AMD processors."""

import logging
import subprocess
from pathlib import Path

from detectpp.devices.drivers import installed
from detectpp.errors import DeviceError

log = logging.getLogger("detectpp")

_PACKAGE = "intel-opencl-rt"


def download(prefix: Path, show_progress: bool) -> str:
    """Download the driver into the empty folder `prefix`, and return the path of its library."""
    log.info("downloading %s (about 120 MB), which is under Intel's own licence", _PACKAGE)
    command = [*installed.pip_install(), "--target", str(prefix), "--only-binary", ":all:", _PACKAGE]
    try:
        process = subprocess.run(
            command,
            cwd=prefix,  # otherwise `python -m pip` would run any pip.py in the user's working folder
            stdin=subprocess.DEVNULL,
            stdout=2 if show_progress else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
    except FileNotFoundError as error:
        raise DeviceError("downloading the driver needs pip or uv; get pip with: python -m ensurepip") from error
    if process.returncode:
        lines = process.stderr.decode(errors="replace").strip().splitlines() or [f"status {process.returncode}"]
        reason = next((line for line in lines if line.lower().startswith("error")), lines[-1])
        raise DeviceError(f"cannot download the driver ({reason.strip()}); check the network and the disk")
    library = next(prefix.rglob(installed.SHARED_NAME), None)
    if library is None:
        raise DeviceError(f"the downloaded {_PACKAGE} has no {installed.SHARED_NAME}; install another OpenCL driver")
    return str(library)
