"""Locates and loads the driver that `detectpp devices --install` puts in the user's data folder.

That driver is PoCL on Linux, and Intel's CPU driver on Windows. This module also words the advice on getting one.
"""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_data_path

from detectpp.core.shell import command_line

CANDIDATE_VARIABLE = "DETECTPP_CANDIDATE_DRIVER"
"""A variable that overrides the installed library. The installer sets it to check a driver before others use it."""

NAME = "intel" if sys.platform == "win32" else "pocl"

SHARED_NAME = "intelocl64.dll" if sys.platform == "win32" else "libpocl.so.2"
"""The name by which the operating system finds a loaded copy of the driver's library, from any folder."""


def icd_file() -> Path:
    """Return the file that holds the path of the driver's library. It is written only once the driver is complete."""
    return user_data_path("detectpp", appauthor=False) / "driver" / f"{NAME}.icd"


def library() -> str | None:
    """Return the path of the driver's library, if one is installed."""
    try:
        return os.environ.get(CANDIDATE_VARIABLE) or os.fsdecode(icd_file().read_bytes()).strip() or None
    except OSError:
        return None


def is_loaded() -> bool:
    """Return True if the process has loaded the installed driver."""
    path = library()
    return path is not None and _is_loaded(path)


def is_any_copy_loaded() -> bool:
    """Return True if the process has loaded this driver, from any folder."""
    return _is_loaded(SHARED_NAME)


def is_displaced() -> bool:
    """Return True if another copy of the driver was loaded first. Loading the installed one would then conflict."""
    return library() is not None and is_any_copy_loaded() and not is_loaded()


def _is_loaded(name: str) -> bool:
    if sys.platform == "win32":
        find_module = ctypes.WinDLL("kernel32").GetModuleHandleW
        find_module.restype = ctypes.c_void_p
        return bool(find_module(name))
    try:
        return bool(ctypes.CDLL(name, os.RTLD_NOLOAD))
    except OSError:
        return False


def platform_address() -> int | None:
    """Load the installed driver and return its platform's handle. Return None if it is absent or displaced.

    Raises `OSError`, with the system's reason, if its library cannot be loaded.
    """
    if not (path := library()) or is_displaced():
        return None
    find_function = ctypes.CDLL(path).clGetExtensionFunctionAddress
    find_function.restype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    platform = ctypes.c_void_p()
    find_function(b"clIcdGetPlatformIDsKHR")(1, ctypes.byref(platform), None)
    return platform.value


def other_way() -> str | None:
    """Return how to get a driver on a system where `devices --install` cannot work. Return None where it can."""
    import platform  # seldom needed
    import sysconfig

    if sys.platform == "darwin":  # PyPI's pyopencl links Apple's framework, which loads no other driver
        return "use detectpp in a conda environment made with: conda create -n detectpp -c conda-forge pyopencl pocl"
    if sys.platform == "win32":
        return None if sysconfig.get_platform() == "win-amd64" else "install your GPU vendor's OpenCL driver"
    is_64_bit = sys.maxsize > 2**32 and platform.machine() in ("x86_64", "aarch64", "ppc64le")
    if sys.platform == "linux" and is_64_bit and platform.libc_ver()[0] == "glibc":
        return None
    return "install your system's PoCL, such as Debian's pocl-opencl-icd"


def advice() -> str:
    """Return advice on getting a driver. Put it last in a message, so that its command is easy to copy."""
    return other_way() or f"get a current CPU driver with: {install_command()}"


def has_installer() -> bool:
    """Return True if the installer has what it needs. On Linux that is the `driver` extra."""
    return sys.platform == "win32" or find_spec("rattler") is not None


def pip_install() -> list[str]:
    """Return the start of a command that installs packages for this Python. Environments made by uv have no pip."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    return ["uv", "pip", "install", "--python", sys.executable]


def install_command() -> str:
    """Return a command that installs the driver, from any folder and whether or not this environment is activated."""
    # Without -P, a clone in the working folder could shadow the package.
    install = command_line([sys.executable, "-P", "-m", "detectpp", "devices", "--install"])
    return install if has_installer() else f"{command_line([*pip_install(), 'py-rattler>=0.30'])} && {install}"
