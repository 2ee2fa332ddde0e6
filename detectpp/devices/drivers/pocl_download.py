"""Downloads PoCL from conda-forge, for Linux."""

import asyncio
import logging
import os
import shutil
import subprocess
from pathlib import Path

import rattler
from rattler import exceptions

from detectpp.errors import DeviceError

log = logging.getLogger("detectpp")

_CHANNEL_VARIABLE = "DETECTPP_CONDA_CHANNEL"
_TIMEOUT_SECONDS = 900  # for one file; the largest has about 40 MB


def download(prefix: Path, show_progress: bool) -> str:
    """Download the driver into the empty folder `prefix`, and return the path of its library."""
    asyncio.run(_download(prefix, show_progress))
    icd_file = next(prefix.rglob("pocl*.icd"), None)
    if icd_file is None:
        raise DeviceError("the downloaded PoCL names no driver library; install another OpenCL driver")
    library = os.fsdecode(icd_file.read_bytes()).strip()
    _keep_llvm_private(prefix, library)
    return library


async def _download(prefix: Path, show_progress: bool) -> None:
    """Install PoCL, a linker and patchelf into `prefix`, as a conda environment."""
    channel, cache = os.environ.get(_CHANNEL_VARIABLE) or "conda-forge", prefix / "downloads"
    # PoCL links each kernel with ld, and finds the one in its own folder.
    packages = ["pocl-cpu >=7", f"ld_impl_{rattler.Subdir.current()}", "patchelf"]
    client = rattler.Client(timeout=_TIMEOUT_SECONDS)
    try:
        records = await rattler.solve(
            [channel],
            packages,
            gateway=rattler.Gateway(cache_dir=cache, client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        version = next(record.version for record in records if record.name.normalized == "pocl-cpu")
        log.info("downloading PoCL %s (%.0f MB)", version, sum(record.size or 0 for record in records) / 1e6)
        await rattler.install(records, prefix, cache_dir=cache, client=client, show_progress=show_progress)
    except exceptions.SolverError as error:
        raise DeviceError("conda-forge has no PoCL for this system; install another OpenCL driver") from error
    except (exceptions.InvalidChannelError, exceptions.GatewayError, exceptions.InstallerError) as error:
        reason = str(error).strip().splitlines()[-1].removeprefix("Caused by:").strip()  # the deepest cause
        raise DeviceError(
            f"cannot download the driver ({reason}); check the network and the disk, "
            f"or set {_CHANNEL_VARIABLE} to a mirror of conda-forge"
        ) from error
    shutil.rmtree(cache)


def _keep_llvm_private(prefix: Path, library: str) -> None:
    """Patch PoCL's libraries so that its LLVM symbols are not visible to the rest of the process.

    PoCL opens its device modules with RTLD_GLOBAL. That also makes their dependencies global: PoCL's main library, and
    through it LLVM. A library that is loaded later with its own LLVM then calls a mixture of the two, and crashes.
    Triton does so when torchvision imports it.

    So this reverses the dependency. The main library now loads the modules, which still find its symbols. When PoCL
    opens them again, nothing else becomes global.
    """
    for module in sorted(prefix.glob("lib/pocl/libpocl-devices-*.so")):
        for needed in _patchelf(prefix, "--print-needed", module).split():
            if needed.startswith("libpocl.so"):
                _patchelf(prefix, "--remove-needed", needed, module)
        _patchelf(prefix, "--add-needed", f"$ORIGIN/pocl/{module.name}", library)


def _patchelf(prefix: Path, *arguments: str | Path) -> str:
    """Run the downloaded patchelf, and return its output."""
    process = subprocess.run([prefix / "bin/patchelf", *arguments], capture_output=True, text=True)
    if process.returncode:
        raise DeviceError(f"cannot prepare the driver ({' '.join(process.stderr.split())}); try the system's own PoCL")
    return process.stdout
