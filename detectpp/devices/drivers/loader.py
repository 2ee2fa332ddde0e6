"""Gets the drivers from the OpenCL loader, adding the installed driver and leaving out copies that conflict.

The loader opens every driver that it finds, once in each process. Two copies of PoCL would share the libraries that
they link by name, such as LLVM, and the second copy aborts when it is opened. The embedded PoCL's libraries have unique
names, so it does not conflict.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyopencl as cl

from detectpp.devices.drivers import installed
from detectpp.devices.opencl import host, pocl
from detectpp.errors import DeviceError

_LIBRARIES = "OCL_ICD_FILENAMES"  # libraries that the loader adds to the system's drivers
_VENDORS = "OCL_ICD_VENDORS"  # a folder of .icd files, one such file or one library, in place of the system's drivers
_PYOPENCL = Path(cl.__file__).parent


def list_devices() -> dict[cl.Platform, list[cl.Device]]:
    """Return each driver's platform with its devices. This starts the drivers."""
    devices: dict[cl.Platform, list[cl.Device]] = {}
    # The loader in pyopencl's wheel finds the embedded driver through PYOPENCL_HOME.
    with host.preserved(), host.variables({"PYOPENCL_HOME": str(_PYOPENCL), **pocl.settings()}):
        for platform in _windows_platforms() if sys.platform == "win32" else _posix_platforms():
            devices[platform] = []
            with suppress(cl.Error):
                devices[platform] = list(platform.get_devices())
    return devices


def _loader_platforms() -> list[cl.Platform]:
    try:
        return list(cl.get_platforms())
    except cl.Error:  # the loader reports an error if there is no platform
        return []


def _windows_platforms() -> list[cl.Platform]:
    """Return the installed driver's platform, followed by the loader's platforms.

    In an elevated process, the loader ignores its environment variables. So the platform is taken directly from the
    driver. That is enough, because the loader forwards each call through a dispatch table that the platform holds.
    """
    platforms = _loader_platforms()
    with suppress(OSError):
        if address := installed.platform_address():
            platforms.insert(0, cl.Platform.from_int_ptr(address))
    return platforms


def _posix_platforms() -> list[cl.Platform]:
    """Return the loader's platforms, including the installed driver's. Load at most one PoCL besides the embedded."""
    installed_library = installed.library() if _installed_driver_loads() else None
    other_libraries = [library for library in _discoverable_libraries() if library != installed_library]
    other_pocls = [library for library in other_libraries if Path(library).name.startswith("libpocl.so")]
    if installed_library:
        if not other_pocls and _has_own_loader():  # conda's loader does not read this variable
            with host.variables({_LIBRARIES: os.pathsep.join([*_libraries_from_environment(), installed_library])}):
                return _loader_platforms()
        chosen_pocl = installed_library
    elif other_pocls and installed.is_any_copy_loaded():
        chosen_pocl = installed.SHARED_NAME  # this name resolves to the copy that is already loaded
    elif len(other_pocls) > 1:
        chosen_pocl = other_pocls[0]
    else:
        return _loader_platforms()
    with _showing_only([chosen_pocl, *(library for library in other_libraries if library not in other_pocls)]):
        return _loader_platforms()


def _installed_driver_loads() -> bool:
    try:
        return installed.platform_address() is not None
    except OSError:
        return False


def _has_own_loader() -> bool:
    """Return True for PyPI's pyopencl, whose wheel includes an OpenCL loader."""
    return (_PYOPENCL / ".libs").is_dir()


def _libraries_from_environment() -> list[str]:
    return [library for library in os.environ.get(_LIBRARIES, "").split(os.pathsep) if library]


def _discoverable_libraries() -> list[str]:
    """Return the libraries that the loader would open by default, apart from the embedded driver."""
    libraries, vendors = _libraries_from_environment(), os.environ.get(_VENDORS)
    folder = Path(os.environ.get("OPENCL_VENDOR_PATH") or _default_folder())
    if not vendors or os.path.isdir(vendors):
        files = sorted(Path(vendors or folder).glob("*.icd"))
    elif vendors.endswith(".icd"):
        files = [folder / vendors if os.access(folder / vendors, os.R_OK) else Path(vendors)]
    else:
        return [*libraries, vendors]
    for file in files:
        with suppress(OSError):
            libraries += os.fsdecode(file.read_bytes()).splitlines()[:1]
    return list(dict.fromkeys(libraries))


def _default_folder() -> str:
    """Return the folder of .icd files that pyopencl's loader was built for. A conda environment has its own."""
    in_conda = os.path.normpath(_PYOPENCL / "../../../../etc/OpenCL/vendors")
    return in_conda if os.path.isdir(in_conda) and not _has_own_loader() else "/etc/OpenCL/vendors"


@contextmanager
def _showing_only(libraries: list[str]) -> Iterator[None]:
    """Make the loader find these libraries instead of the system's drivers, if it starts in the `with` body."""
    from tempfile import TemporaryDirectory  # slow to import, and seldom needed

    try:
        with TemporaryDirectory(prefix="detectpp-") as folder:
            for index, library in enumerate(libraries):
                Path(folder, f"{index:03}.icd").write_bytes(os.fsencode(library))
            with host.variables({_VENDORS: folder, _LIBRARIES: None}):
                yield
    except OSError as error:
        raise DeviceError(f"cannot list the drivers ({error.strerror}); set TMPDIR to a writable folder") from error
